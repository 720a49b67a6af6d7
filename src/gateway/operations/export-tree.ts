// The Merkle tree data in an export's opening: the tree's state before the first entry, a checkpoint, and ties
// (consistency proofs) to other exports.
import type { Signer } from '../../chain/signer.js'
import { lastIn, signCheckpoint, type Tree, writeOrigin } from '../../evidence/checkpoint.js'
import { MAX_TIES, type Opening } from '../../evidence/export.js'
import { writeNote } from '../../evidence/note.js'
import type { ShardState } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import { Prover, treeOf } from '../../store/tree.js'
import type { Transaction } from '../commit/transaction.js'
import type { Writer } from '../commit/writer.js'

const REMEMBERED_EXPORTS = 32

interface Run {
  shard: number
  first_seq: number
  last_seq: number
}

/** `ends` are the last entries of other exports. If there are too many, those at the end of the list are kept. */
export async function treeMembers(
  store: StoreReader,
  state: ShardState,
  { shard, first_seq, last_seq }: Run,
  ends: number[],
  signer: Signer,
): Promise<Pick<Opening, 'tree' | 'checkpoint' | 'ties'>> {
  const [starting, ending] = [treeOf(state, Math.min(first_seq, last_seq)), treeOf(state, last_seq)]
  const named = (tree: Tree) => ({ ...tree, gateway: signer.id, shard })
  const members: Pick<Opening, 'tree' | 'checkpoint' | 'ties'> = {}
  if (starting && starting.first < first_seq) {
    const { size, frontier } = await new Prover(store, starting).at(first_seq - starting.first)
    members.tree = { origin: writeOrigin(named(starting)), size, frontier }
  }
  if (!ending) return members

  const prover = new Prover(store, ending)
  const head = await prover.at(ending.size)
  const tie = async (seq: number): Promise<NonNullable<Opening['ties']>> => {
    const size = seq - ending.first + 1
    return [{ size, hashes: await prover.consistency(size, head) }]
  }
  const others = [...new Set(ends)].filter((seq) => seq !== last_seq && ending.first <= seq && seq <= lastIn(ending))
  const ties = await tie(last_seq)
  // A damaged hash that only a tie needs must not fail the export.
  for (const seq of others.slice(-MAX_TIES)) ties.push(...(await tie(seq).catch(() => [])))
  return { ...members, checkpoint: writeNote(signCheckpoint(named(ending), head, signer)), ties }
}

/**
 * Records where this export ends, and returns the ends of recent ones. On a full disk the export goes on unrecorded.
 */
export async function rememberEnd(writer: Writer, seq: number): Promise<number[]> {
  let ends: number[] = []
  const remember = async (tx: Transaction): Promise<void> => {
    ends = (await tx.note<number[]>('exports')) ?? []
    if (!ends.includes(seq)) tx.change().notes.set('exports', [...ends, seq].slice(-REMEMBERED_EXPORTS))
  }
  await writer.submit(remember).catch(() => undefined)
  return ends
}
