// The `add-checkpoint` request of c2sp.org/tlog-witness.
import { BASE64_HASH, type Checkpoint, hashFromBase64, hashToBase64, readCheckpoint } from './checkpoint.js'
import { writeNote } from './note.js'

const HEAD = new RegExp(`^old (0|[1-9]\\d{0,14})\n((?:${BASE64_HASH}\n){0,63})\n`)

interface AddCheckpoint {
  /** The size of the last checkpoint that the witness is believed to have cosigned. `proof` starts from that size. */
  old: number
  proof: string[]
  checkpoint: Checkpoint
}

/**
 * With status 200 the body is cosignatures. With 409 it is the size of the last checkpoint that the witness cosigned.
 */
export interface WitnessAnswer {
  status: number
  body: string
}

export function writeRequest({ old, proof, checkpoint }: AddCheckpoint): string {
  return [`old ${old}`, ...proof.map(hashToBase64), '', writeNote(checkpoint)].join('\n')
}

export function readRequest(body: string): AddCheckpoint | undefined {
  const [head = '', old, hashes = ''] = HEAD.exec(body) ?? []
  const checkpoint = old === undefined ? undefined : readCheckpoint(body.slice(head.length))
  return checkpoint && { old: Number(old), proof: hashes.split('\n').filter(Boolean).map(hashFromBase64), checkpoint }
}

/** The tree size that the witness last cosigned, if it refused the request for naming another size. */
export function sizeIn({ status, body }: WitnessAnswer): number | undefined {
  return status === 409 && /^\d{1,15}\n?$/.test(body) ? Number(body) : undefined
}
