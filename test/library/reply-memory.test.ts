import { expect, test } from 'vitest'
import { ReplyMemory } from '../../src/connectors/service/reply-memory.js'
import { range, sleep } from '../support/environment.js'

const MIB = 1_048_576

test('two hundred large replies all finish, and only a few are whole at any moment', async () => {
  const memory = new ReplyMemory(() => 128 * MIB, { after: () => () => undefined })
  let [held, most] = [0, 0]
  const read = async () => {
    const share = memory.share()
    for (const _ of range(16)) {
      held += MIB / 16
      most = Math.max(most, held)
      await share.add(MIB / 16)
    }
    share.complete()
    await sleep(0)
    held -= MIB
    share.release()
  }
  await Promise.all(range(200).map(read))
  expect(most).toBeLessThan(24 * MIB)
})
