// Verifies the signatures on checkpoints, wherever they are found, and files each for comparison with its ledger.
import { attempt, Refusal } from '../../base/refusal.js'
import { isValidAt, type Trust } from '../../chain/trust.js'
import { organisationName } from '../../chain/vouching.js'
import type { Trail } from '../../envelope/message.js'
import { type Checkpoint, cosignerOf, lastIn, readCheckpoint, signerOfCheckpoint } from '../../evidence/checkpoint.js'
import type { EntryOf } from '../../evidence/entry.js'
import type { Head, Opening, Proof } from '../../evidence/export.js'
import { rootOf } from '../../evidence/merkle.js'
import { cosignatureBy, namesKey, readWitnessKey } from '../../evidence/note.js'
import { checkInclusion } from '../../evidence/proof.js'
import type { CheckpointShown, Cosigning, Verdict } from '../finding.js'
import type { Position } from '../spill.js'
import type { RootClaim } from './claims.js'
import type { EntryContext, Evidence } from './evidence.js'

/** No gateway collects more cosignatures than this, and each costs a signature verification. */
const MAX_COSIGNERS = 100

const NOT_AS_PRINTED =
  'The checkpoint is not as it was printed: three lines, an empty one, and signatures that begin with "—". Save it again, whole and as UTF-8.'

type Signed = Checkpoint & Pick<RootClaim, 'revokedAt' | 'cosignings'>

export function checkCosigned({ log, checkpoint }: EntryOf<'cosigned'>, context: EntryContext): Verdict {
  const { evidence, recorded } = context
  // Without that gateway's card its ledger cannot be checked either, so there is nothing to compare this with.
  if (!evidence.trust.card(log)) return { authentic: true }
  const signed = readSigned(checkpoint, evidence, log)
  const { gateway } = recorded
  if (evidence.trust.card(gateway) && !signed.cosignings.some(({ by }) => by === gateway))
    throw notSigned(signed, 'cosignature', gateway, evidence)
  addClaim(signed, 'cosigned', recorded, evidence, { heldAt: recorded.at })
  return { authentic: true }
}

export function checkWitnessed({ by, key, checkpoint }: EntryOf<'witnessed'>, context: EntryContext): Verdict {
  const { evidence, recorded } = context
  const signed = readSigned(checkpoint, evidence, recorded.gateway || undefined)
  if (!signed.cosignings.some((each) => each.by === by && each.isVouched)) {
    const stated = key === undefined ? undefined : readWitnessKey(key)
    const cosignature = stated?.name === by ? cosignatureBy(signed, by, stated) : undefined
    if (key !== undefined && !cosignature) throw invalid(`lacks the cosignature of ${by}.`)
    // If the auditor lacks a key or a card, the ledger is not at fault. The entry only counts as unwitnessed.
    if (!signed.cosignings.some((each) => each.by === by))
      signed.cosignings.push({ by, at: cosignature?.at ?? recorded.at, isVouched: false })
  }
  addClaim(signed, 'witnessed', recorded, evidence, { heldAt: recorded.at })
  return { authentic: true }
}

/** The entry's `finding` is only its writer's claim. Its two checkpoints are checked like any others. */
export function checkDiverged(entry: EntryOf<'diverged'>, { evidence, recorded }: EntryContext): Verdict {
  const { peer, finding } = entry
  if (evidence.trust.card(peer)) {
    const [held, shown] = [readSigned(entry.held, evidence, peer), readSigned(entry.shown, evidence, peer)]
    addClaim(held, 'held', recorded, evidence, { heldAt: recorded.at })
    addClaim(shown, 'shown', recorded, evidence, { heldAt: recorded.at })
  }
  const key = [recorded.part, peer, finding].join(' ')
  evidence.divergences.set(key, { ...recorded, peer, finding })
  return { authentic: true }
}

/**
 * Files the tree, checkpoint and consistency proofs of an opening line, once the export has been read to its end.
 * `origin` names the tree that has the export's last entry, if the export shows that.
 */
export function fileOpening(
  { gateway, shard, tree, checkpoint, ties = [] }: Opening,
  head: Head,
  origin: string | undefined,
  { part, line }: Position,
  evidence: Evidence,
): void {
  if (tree && tree.size > 0) {
    const root = rootOf(tree.frontier)
    evidence.claims.add({ source: 'frontier', part, line, origin: tree.origin, size: tree.size, root, cosignings: [] })
  }
  if (checkpoint === undefined) return
  const signed = readSigned(checkpoint, evidence, gateway)
  if (signed.shard !== shard || (origin && (signed.origin !== origin || lastIn(signed) < head.last_seq)))
    throw invalid("is not of the tree that has the export's last entry.")
  const to = { size: signed.size, root: signed.root }
  for (const tie of ties) evidence.claims.add({ source: 'tie', part, line, origin: signed.origin, ...tie, to })
  addClaim(signed, 'opening', { part, line }, evidence, { heldAt: Date.parse(head.at) })
}

/** Checks a checkpoint that `stampgate ledger checkpoint` printed. */
export function checkNote(text: string, position: Position, evidence: Evidence): Verdict {
  if (!readCheckpoint(text)) return { authentic: false, fault: { code: 'malformed', message: NOT_AS_PRINTED } }
  const signed = attempt(() => readSigned(text, evidence))
  if (signed instanceof Refusal) return { authentic: false, fault: signed }
  addClaim(signed, 'file', position, evidence)
  return { authentic: true, checkpoint: describeCheckpoint(signed) }
}

export function fileInclusion(
  proof: Proof,
  trail: Trail,
  position: Position,
  evidence: Evidence,
): CheckpointShown | undefined {
  if (!proof.inclusion) return undefined
  const { seq, hash } = proof.inclusion.entry
  const signed = readSigned(proof.inclusion.checkpoint, evidence)
  checkInclusion(proof, trail, signed)
  addClaim(signed, 'proof', position, evidence, { leaf: { seq, hash } })
  return { ...describeCheckpoint(signed), entry: seq }
}

function describeCheckpoint(signed: Signed): CheckpointShown {
  const { gateway, shard, origin, cosignings, revokedAt } = signed
  return { gateway, shard, origin, through: lastIn(signed), isKeyRevoked: revokedAt !== undefined, cosignings }
}

/** Parses a checkpoint. Throws unless its gateway signed it with a key on its card, and is `owner` if that is given. */
function readSigned(text: string, evidence: Evidence, owner?: string): Signed {
  const checkpoint = readCheckpoint(text)
  if (!checkpoint) throw invalid('is not a signed note of an origin, a size and a root.')
  const { gateway } = checkpoint
  if (owner !== undefined && gateway !== owner) throw invalid(`is of the ledger of ${gateway}, and not of ${owner}.`)
  if (!evidence.trust.card(gateway))
    throw new Refusal(
      'unknown-principal',
      `The checkpoint is of ${gateway}, which has no card in the keys folder. Add its card there.`,
      { signer: gateway },
    )
  const { key } = signerOfCheckpoint(checkpoint, evidence.trust) ?? {}
  if (!key) throw notSigned(checkpoint, 'signature', gateway, evidence)
  evidence.noteKeys([key])
  return { ...checkpoint, revokedAt: key.revokedAt, cosignings: cosigningsOn(checkpoint, evidence) }
}

function addClaim(
  { origin, size, root, revokedAt, cosignings }: Signed,
  source: RootClaim['source'],
  { part, line }: Position,
  evidence: Evidence,
  more?: Pick<RootClaim, 'heldAt' | 'leaf'>,
): void {
  evidence.claims.add({ source, part, line, origin, size, root, revokedAt, cosignings, ...more })
}

/** The cosignatures that verify under a card or a witness key that the auditor supplied. */
function cosigningsOn(checkpoint: Checkpoint, evidence: Evidence): Cosigning[] {
  const names = new Set(checkpoint.signatures.slice(0, MAX_COSIGNERS).map((line) => line.split(' ')[1] as string))
  names.delete(checkpoint.gateway)
  return [...names].flatMap((by) => {
    const partner = cosignerOf(checkpoint, by, evidence.trust)
    if (partner) {
      const { key, at } = partner
      evidence.noteKeys([key])
      const isGood = key.revokedAt === undefined && isValidAt(key, at)
      return { by, at, isVouched: isGood && !areOneParty(by, checkpoint.gateway, evidence.trust) }
    }
    const [known] = evidence.witnesses.flatMap((key) => (key.name === by && cosignatureBy(checkpoint, by, key)) || [])
    return known ? { by, at: known.at, isVouched: true } : []
  })
}

/** A gateway hands out the cards of its own hubs, and may hold their keys. */
function areOneParty(a: string, b: string, trust: Trust): boolean {
  return organisationName(a) === organisationName(b) || trust.vouches(a, b) || trust.vouches(b, a)
}

/** As with a stamp, an unknown key is not treated as a forgery, because it may be newer than the card. */
function notSigned(note: Checkpoint, type: 'signature' | 'cosignature', signer: string, { trust }: Evidence): Refusal {
  const name = type === 'signature' ? note.origin : signer
  return trust.keys(signer).some((key) => namesKey(note, name, type, key))
    ? invalid(`has a false ${type}, and so shows nothing about ${signer}.`)
    : new Refusal(
        'unknown-key',
        `The checkpoint has no ${type} by a key on the card of ${signer}. Get its newest card.`,
        { signer },
      )
}

function invalid(problem: string): Refusal {
  return new Refusal('checkpoint-invalid', `The checkpoint ${problem} Ask the gateway's operator where it came from.`)
}
