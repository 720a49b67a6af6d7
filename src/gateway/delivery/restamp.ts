// Replaces this gateway's stamp on a feed item. If it signed for a hub with a revoked key, it replaces that stamp too.
import { type Hop, signerOf } from '../../chain/chain.js'
import { decode, signed } from '../../envelope/decode.js'
import { wireText } from '../../envelope/message.js'
import { vouch } from '../../envelope/stamped/signing.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import { trailTexts } from '../../evidence/entry.js'
import { storedRouting } from '../../terms/routing.js'
import { answersIn, releaseBarrier } from '../../terms/terms.js'
import { changeItem } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import { checkStampTime } from '../time.js'
import { needsNewStamp } from './feed.js'

export async function restamp(tx: Transaction, to: string, positions: number[]): Promise<void> {
  const { setup, now } = tx
  const peer = setup.peers.get(to)
  if (!peer || positions.length === 0) return
  checkStampTime(now, tx.clockTime)
  const signer = setup.signer(now)
  const items = (await tx.itemsAt(to, positions)).filter((item) => item.stamp && needsNewStamp(item, { setup, peer }))
  const ids = items.map(({ envelope }) => envelope)
  const [records, contents] = [await tx.envelopes(ids), await tx.contents(ids)]

  for (const item of items) {
    const [record, content] = [records.get(item.envelope), contents.get(item.envelope)]
    if (!record || !content) continue
    // The terms and the time may have moved on since the reader asked for this.
    if (releaseBarrier(setup.terms, storedRouting(record, item.sender, setup, content.body), to, now)) continue
    let message = signed(decode(wireText(content.body, item.chain ?? content.chain), 'json', setup.trust))
    const first = message.hops[0] as Hop
    if (signerOf(first) === setup.id && first.keyId && first.location && setup.trust.isWithdrawn(setup.id, first.keyId))
      message = vouch(message.envelope as Envelope, { id: first.identity, location: first.location }, signer, now)

    const toLocation = peer.location
    const { text: stamp, signature } = message.nextStamp(signer, { at: now, to, toLocation })
    const fields = {
      terms: tx.termsEntry,
      from: item.sender,
      replaces: item.signature,
      sealed: record.policy.sealed,
      answers: answersIn(record.call),
      allowed_by: record.call?.allowedBy,
    }
    const { seq: entry } = tx.append('restamped', fields, trailTexts(message, [{ to, stamp }]))
    const chain = message.stampTexts.join(',')
    const made = { at: now, location: signer.location }
    changeItem(tx, record, item, { entry, keyId: signer.keyId, toLocation, signature, stamp: made, chain })
  }
}
