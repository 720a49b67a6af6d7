// One shard's ledger as a transparency log: the checkpoints that it offers, and the cosignatures that it has received.

import { sha256 } from '#primitives'
import { SKEW_MS } from '../../base/time.js'
import { isCurrent } from '../../chain/trust.js'
import {
  type Checkpoint,
  cosignerOf,
  lastIn,
  signCheckpoint,
  signerOfCheckpoint,
  type Tree,
  writeOrigin,
} from '../../evidence/checkpoint.js'
import type { Entry } from '../../evidence/entry.js'
import type { Proof } from '../../evidence/export.js'
import type { TreeHead } from '../../evidence/merkle.js'
import {
  type Cosignature,
  cosignatureBy,
  readNote,
  signatureOn,
  verifierKeyOf,
  writeNote,
} from '../../evidence/note.js'
import { readRequest, type WitnessAnswer, writeRequest } from '../../evidence/witness-protocol.js'
import { Prover, treeOf } from '../../store/tree.js'
import type { Transaction } from '../commit/transaction.js'
import type { ShardContext } from '../context.js'
import type { Gives, Takes } from '../partner/api.js'
import { type Trouble, troubleIn, type WitnessPart } from './status.js'

/**
 * A busy ledger is always ahead of its last cosigned checkpoint. Operators are still shown that checkpoint for this
 * long.
 */
const RECENT_MS = 60_000

/** In routine rounds, a partner that has had no traffic with this shard is asked to cosign only this often. */
const QUIET_PARTNER_MS = 600_000

/** What each witness last said. */
interface Witnessed {
  /** One for each witness and tree. */
  cosigned: Cosigned[]
  troubles: (Trouble & { by: string })[]
}

const NOTHING: Witnessed = { cosigned: [], troubles: [] }

interface Cosigned extends TreeHead, Cosignature {
  by: string
  first: number
  /** The result of `#trafficWith` when this checkpoint was offered, if that is known. */
  traffic?: string
}

export type OfferQuery = Omit<Takes<'offer'>, 'shard'>

export interface ShownCheckpoint {
  note: string
  verifier_key: string
  /** The key to give to a public witness. It goes on signing for that witness after a rotation. */
  witness_key: string
  cosigned_by: string[]
  /** How many entries that need a witness come after this checkpoint. */
  later_entries: number
}

export class OwnLog {
  /** The latest offer to each witness. If it is forgotten, the only cost is one more cosignature. */
  readonly #offered = new Map<string, { size: number; traffic: string }>()

  constructor(private readonly options: ShardContext) {}

  async offer(witness: string, { old, again, routine }: OfferQuery): Promise<Pick<Gives<'offer'>, 'request' | 'news'>> {
    const { cosigned, troubles } = await this.#witnessed()
    const { prover, size } = this.#current()
    if (!prover) return {}
    const last = cosigned.find(({ by, first }) => by === witness && first === prover.tree.first)
    const [known, traffic] = [last?.size ?? 0, this.#trafficWith(witness)]
    const isQuiet = last?.traffic === traffic && Math.abs(this.options.clock.now() - last.at) < QUIET_PARTNER_MS
    const news = (known < size && !(routine && isQuiet)) || troubles.some(({ by }) => by === witness)
    if (!news && !again && old === undefined) return {}
    this.#offered.set(witness, { size, traffic })
    const from = old ?? known
    const head = await prover.at(Math.max(size, Math.min(from, prover.tree.size)))
    // A ledger that is shorter than the witness remembers has no proof. The request's old size shows the witness why.
    const proof = from <= head.size ? await prover.consistency(from, head) : []
    const checkpoint = this.#sign(prover.tree, head)
    const setup = this.options.setup()
    if (setup.witnesses.has(witness)) {
      const lines = setup.witnessedKeys.map((key) => signatureOn(checkpoint.text, checkpoint.origin, key))
      checkpoint.signatures = [...new Set([...checkpoint.signatures, ...lines])]
    }
    return { news, request: writeRequest({ old: from, proof, checkpoint }) }
  }

  /** Records a witness's answer to an offer, unless the answer changes nothing. */
  async take(witness: string, request: string, answer: WitnessAnswer): Promise<void> {
    const { writer, setup, log } = this.options
    const offer = readRequest(request)
    const checkpoint = offer && (await this.#verifyOwn(offer.checkpoint))
    if (!checkpoint) return
    const cosignature = answer.status === 200 ? this.#cosignatureIn(answer.body, checkpoint, witness) : undefined
    const trouble = cosignature
      ? undefined
      : troubleIn(answer, setup().witnesses.has(witness), offer.old > checkpoint.size)
    const offered = this.#offered.get(witness)
    const traffic = offered?.size === checkpoint.size ? offered.traffic : undefined
    const isNewTrouble = await writer.submit((tx) =>
      record(tx, witness, checkpoint, cosignature && { ...cosignature, traffic }, trouble),
    )
    if (isNewTrouble) log('warn', 'not-witnessed', { witness, shard: checkpoint.shard, error: trouble?.error })
  }

  async status(): Promise<WitnessPart> {
    const { cosigned, troubles } = await this.#witnessed()
    const { prover, size } = this.#current()
    const current = cosigned.filter(({ first }) => first === prover?.tree.first)
    return { size, troubles, cosigned: current.map(({ by, size, at }) => ({ by, size, at })) }
  }

  async checkpoint(): Promise<ShownCheckpoint | undefined> {
    const { writer, clock, setup } = this.options
    await writer.catchUp()
    const { cosigned } = await this.#witnessed()
    const { prover, size } = this.#current()
    if (!prover) return undefined
    const recent = cosigned.filter((each) => each.size >= size || each.at > clock.now() - RECENT_MS)
    const { checkpoint, by } = await this.#bestCheckpoint(prover, recent, size)
    const signer = setup().signer(clock.now())
    return {
      note: writeNote(checkpoint),
      verifier_key: verifierKeyOf(checkpoint.origin, 'signature', signer),
      witness_key: verifierKeyOf(checkpoint.origin, 'signature', setup().witnessedKeys[0] ?? signer),
      cosigned_by: by,
      later_entries: Math.max(size - checkpoint.size, 0),
    }
  }

  /**
   * An inclusion proof for the entry. It uses a cosigned checkpoint if one covers the entry, and otherwise one that
   * only we sign.
   */
  async inclusion(entry: Entry): Promise<Proof['inclusion']> {
    const { store, writer } = this.options
    const tree = treeOf(writer.shard, entry.seq)
    if (!tree) return undefined
    const prover = new Prover(store, tree)
    const covering = (await this.#witnessed()).cosigned.filter((each) => lastIn(each) >= entry.seq)
    const { checkpoint } = await this.#bestCheckpoint(prover, covering, tree.size)
    const hashes = await prover.inclusion(entry, checkpoint)
    return { entry, index: entry.seq - tree.first, hashes, checkpoint: writeNote(checkpoint) }
  }

  /** A value that changes whenever an envelope, a call or an erasure passes between this shard and the partner. */
  #trafficWith(partner: string): string {
    return sha256(JSON.stringify(this.options.writer.peer(partner)))
  }

  /** The current tree, and its size without the witnessing entries at its end. */
  #current(): { prover?: Prover; size: number } {
    const { store, writer } = this.options
    const { trees, news, head } = writer.shard
    const tree = trees.at(-1)
    return tree ? { prover: new Prover(store, tree), size: (news ?? head.seq) - tree.first + 1 } : { size: 0 }
  }

  /**
   * The largest checkpoint of this tree in `among`, with all its cosignatures. Without one, a new checkpoint of `size`.
   */
  async #bestCheckpoint(
    prover: Prover,
    among: Cosigned[],
    size: number,
  ): Promise<{ checkpoint: Checkpoint; by: string[] }> {
    const ours = among.filter(({ first, size }) => first === prover.tree.first && size <= prover.tree.size)
    const largest = ours.filter((each) => ours.every((other) => other.size <= each.size))
    const checkpoint = this.#sign(prover.tree, largest[0] ?? (await prover.at(size)))
    checkpoint.signatures.push(...largest.map(({ line }) => line))
    return { checkpoint, by: largest.map(({ by }) => by) }
  }

  #sign(tree: Tree, head: TreeHead): Checkpoint {
    const { setup, clock, index: shard } = this.options
    return signCheckpoint({ ...tree, gateway: setup().id, shard }, head, setup().signer(clock.now()))
  }

  /**
   * A partner sends our offer back with its answer. Check that we signed the checkpoint, and that it matches the stored
   * tree.
   */
  async #verifyOwn(checkpoint: Checkpoint): Promise<Checkpoint | undefined> {
    const { writer, setup, index: shard } = this.options
    await writer.catchUp()
    const { prover } = this.#current()
    if (!prover || checkpoint.size > prover.tree.size) return undefined
    if (checkpoint.origin !== writeOrigin({ ...prover.tree, gateway: setup().id, shard })) return undefined
    // Any further signatures are by older keys, for a public witness.
    const signer = signerOfCheckpoint({ ...checkpoint, signatures: checkpoint.signatures.slice(0, 1) }, setup().trust)
    const isOurs = signer && (await prover.at(checkpoint.size)).root === checkpoint.root
    return isOurs ? { ...checkpoint, signatures: [signer.line] } : undefined
  }

  #cosignatureIn(lines: string, { text }: Checkpoint, witness: string): Cosignature | undefined {
    const [{ trust, witnesses }, now] = [this.options.setup(), this.options.clock.now()]
    const [note, known] = [readNote(`${text}\n${lines}`), witnesses.get(witness)]
    const byPartner = note && !known ? cosignerOf(note, witness, trust) : undefined
    const found = note && known ? cosignatureBy(note, witness, known) : byPartner
    const isValid = found && found.at <= now + 2 * SKEW_MS && (!byPartner || isCurrent(byPartner.key, now))
    return isValid ? { line: found.line, at: found.at } : undefined
  }

  async #witnessed(): Promise<Witnessed> {
    return (await this.options.store.note<Witnessed>('witnessed')) ?? NOTHING
  }
}

/** Returns whether the witness's trouble is new. */
async function record(
  tx: Transaction,
  by: string,
  checkpoint: Checkpoint,
  cosignature?: Cosignature & Pick<Cosigned, 'traffic'>,
  trouble?: Trouble,
): Promise<boolean> {
  const { first, size, root, text, signatures } = checkpoint
  let { cosigned, troubles } = (await tx.note<Witnessed>('witnessed')) ?? NOTHING
  const before = cosigned.find((each) => each.by === by && each.first === first)
  const isNewTrouble = troubles.find((each) => each.by === by)?.error !== trouble?.error
  // Recording a cosignature adds an entry. If that entry needed cosigning too, the ledger would grow for ever.
  const hasSeenAll = before && lastIn(before) >= (tx.shard.news ?? tx.shard.head.seq)
  const isLarger = cosignature && size > (before?.size ?? 0) && !hasSeenAll
  if (isLarger) {
    const key = tx.setup.witnesses.get(by)?.verifierKey
    tx.append('witnessed', {
      by,
      key,
      checkpoint: writeNote({ text, signatures: [...signatures, cosignature.line] }),
    })
    cosigned = [...cosigned.filter((each) => each !== before), { by, first, size, root, ...cosignature }]
  }
  troubles = [...troubles.filter((each) => each.by !== by), ...(trouble ? [{ by, ...trouble }] : [])]
  if (isLarger || isNewTrouble) tx.change().notes.set('witnessed', { cosigned, troubles })
  return isNewTrouble && trouble !== undefined
}
