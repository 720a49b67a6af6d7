// This gateway as a partner's witness. It cosigns a checkpoint that extends the last one, and records any other as
// evidence.
import { isCurrent } from '../../chain/trust.js'
import { MAX_SHARDS } from '../../client/protocol.js'
import { type Checkpoint, readCheckpoint, signerOfCheckpoint } from '../../evidence/checkpoint.js'
import type { EntryOf } from '../../evidence/entry.js'
import { isConsistent, rootOf } from '../../evidence/merkle.js'
import { cosignatureOn, writeNote } from '../../evidence/note.js'
import { readRequest, type WitnessAnswer } from '../../evidence/witness-protocol.js'
import type { Transaction } from '../commit/transaction.js'

/** Bounds what one shard of a partner's can make us write. A link offers three a minute. */
const MAX_PER_MINUTE = 60
/**
 * Limits how many new trees a partner may start. We remember every tree, since otherwise a partner could have a second
 * history cosigned under the same name.
 */
const NEW_TREES = { most: 12, perMs: 3_600_000 }
/** A divergence that continues is recorded again this often. */
const DISPUTE_MS = 86_400_000

const TOO_SHORT = 'The checkpoint is smaller than the old size.'
const EMPTY_TREE = { size: 0, root: rootOf([]) }

type Finding = EntryOf<'diverged'>['finding']

/** What we remember of one shard of a partner's. */
interface CosignedShard {
  /** The last checkpoint that we cosigned of the latest tree. Release 0.2.0 stored those of earlier trees before it. */
  notes: string[]
  /** When its latest trees began. */
  begunAt?: number[]
  disputedAt?: number
  minute?: number
  count?: number
}

interface Cosigning extends WitnessAnswer {
  /** Set if this request caused a divergence to be recorded. */
  diverged?: { finding: Finding; shard: number }
}

export async function cosign(tx: Transaction, peer: string, body: string): Promise<Cosigning> {
  const { setup, now } = tx
  const request = readRequest(body)
  if (!request) return refusal(400, "This is not an add-checkpoint request for a gateway's ledger.")
  const { old, proof } = request
  if (request.checkpoint.gateway !== peer || request.checkpoint.shard >= MAX_SHARDS)
    return refusal(404, 'A gateway can submit checkpoints only of its own ledger.')
  const signer = signerOfCheckpoint(request.checkpoint, setup.trust)
  if (!signer || !isCurrent(signer.key, now))
    return refusal(
      403,
      'The checkpoint is not signed by a key that is current on your card here. Send your newest card.',
    )
  const ourKey = setup.signer(now)

  const shown = { ...request.checkpoint, signatures: [signer.line] }
  const name = noteOf(peer, shown.shard)
  const held = (await tx.note<CosignedShard>(name)) ?? { notes: [] }
  const trees = held.notes.map((note) => readCheckpoint(note) as Checkpoint)
  const ended = readCheckpoint((await tx.note<string>(endedNoteOf(shown))) ?? '')
  const [known, latest] = [trees.find(({ origin }) => origin === shown.origin) ?? ended, trees.at(-1)]
  const diverge = (finding: Finding, from: Checkpoint): Cosigning['diverged'] => {
    tx.append('diverged', { peer, finding, held: writeNote(from), shown: writeNote(shown) })
    tx.editPeer(peer).diverged = { finding, at: now }
    return { finding, shard: shown.shard }
  }

  // Only a request whose old size is the size that we hold can prove a divergence. Any other may just be out of date.
  const { size, root } = known ?? EMPTY_TREE
  if (old !== size) return old > shown.size ? refusal(400, TOO_SHORT) : { status: 409, body: `${size}\n` }
  // A tree ends when a newer one begins. If it could still grow, a partner could have two histories cosigned in turn.
  const hasEnded = known && known !== latest
  if (hasEnded || !isConsistent({ size, root }, shown, proof)) {
    const answer = old > shown.size ? refusal(400, TOO_SHORT) : refusal(422, 'It does not follow from the last one.')
    if (!known || !latest || Math.abs(now - (held.disputedAt ?? 0)) < DISPUTE_MS) return answer
    tx.change().notes.set(name, { ...held, disputedAt: now })
    return { ...answer, diverged: diverge(hasEnded || old > shown.size ? 'went-back' : 'forked', latest) }
  }

  const line = cosignatureOn(shown.text, setup.id, ourKey, now)
  if (latest?.text === shown.text) return { status: 200, body: `${line}\n` }
  const minute = Math.floor(now / 60_000)
  const count = held.minute === minute ? (held.count ?? 0) + 1 : 1
  if (count > MAX_PER_MINUTE) return refusal(429, 'You have sent too many checkpoints. Try again in a minute.')
  const begunAt = (held.begunAt ?? []).filter((at) => Math.abs(now - at) < NEW_TREES.perMs)
  if (!known) begunAt.push(now)
  if (!known && begunAt.length > NEW_TREES.most)
    return refusal(429, 'This gateway has started too many new ledgers in the last hour. Try again later.')
  const diverged = latest && !known ? diverge(shown.first > 1 ? 'restored' : 'replaced', latest) : undefined
  const checkpoint = writeNote({ text: shown.text, signatures: [signer.line, line] })
  tx.append('cosigned', { log: peer, checkpoint })
  for (const tree of trees) if (tree !== known) tx.change().notes.set(endedNoteOf(tree), writeNote(tree))
  tx.change().notes.set(name, { notes: [checkpoint], begunAt, minute, count } satisfies CosignedShard)
  return { status: 200, body: `${line}\n`, diverged }
}

export async function lastCosigned(tx: Transaction, peer: string, shard: number): Promise<string | undefined> {
  return (await tx.note<CosignedShard>(noteOf(peer, shard)))?.notes.at(-1)
}

function noteOf(peer: string, shard: number): string {
  return `cosigned ${peer} ${shard}`
}

function endedNoteOf({ origin }: Checkpoint): string {
  return `ended ${origin}`
}

function refusal(status: number, why: string): WitnessAnswer {
  return { status, body: `${why}\n` }
}
