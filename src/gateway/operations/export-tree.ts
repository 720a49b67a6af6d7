// What an export's opening says of the tree: where its entries go on from, and a checkpoint with ties to other exports.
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

/** `ends` are the last entries of other exports, of which the later count first. */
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
  // A damaged hash that only a tie needs must not stand in the way of the entries.
  for (const seq of others.slice(-MAX_TIES)) ties.push(...(await tie(seq).catch(() => [])))
  return { ...members, checkpoint: writeNote(signCheckpoint(named(ending), head, signer)), ties }
}

/** Returns the ends of the latest exports. One that is made on a full disk is not remembered, and is none the worse. */
export async function rememberEnd(writer: Writer, seq: number): Promise<number[]> {
  let ends: number[] = []
  const remember = async (tx: Transaction): Promise<void> => {
    ends = (await tx.note<number[]>('exports')) ?? []
    if (!ends.includes(seq)) tx.change().notes.set('exports', [...ends, seq].slice(-REMEMBERED_EXPORTS))
  }
  await writer.submit(remember).catch(() => undefined)
  return ends
}
