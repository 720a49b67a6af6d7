import { expect, test } from 'vitest'
import { Transaction } from '../../src/gateway/commit/transaction.js'
import { NEW_SHARD } from '../../src/store/state.js'

// An erasure and an envelope that it covers can share a commit, and admission then looks the request up again.
test('a lookup finds the records that the same transaction has added before it', async () => {
  const [stored, added] = [1, 2].map((id) => ({ status: 'barred', id, messageId: 'm', digest: `d${id}` }))
  const tx = new Transaction({ find: async () => [stored] }, { shard: NEW_SHARD, peers: new Map() }, {}, 1000, 0)
  tx.addRecord(added)
  await tx.lookUp([{ messageIds: ['m'], digests: ['d2'] }])
  expect([tx.withMessageId('m'), tx.withDigest('d2')]).toEqual([[stored, added], [added]])
})
