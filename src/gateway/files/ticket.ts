// A ticket lets a sender add parts to its upload. It carries the file's key, which the gateway stores only once it has
// admitted the envelope. So the parts of an upload that is refused or abandoned were never readable.

import { Refusal } from '../../base/refusal.js'
import type { StoredFile } from '../../store/parts.js'

export interface Ticket extends StoredFile {
  shard: number
}

export function writeTicket({ shard, id, key }: Ticket): string {
  return `${shard}.${id}.${key}`
}

export function readTicket(text: string): Ticket {
  const [, shard, id, key] = /^(\d{1,3})\.([\w-]{1,64})\.([0-9a-f]{64})$/.exec(text) ?? []
  if (!id || !key) throw unknownUpload()
  return { shard: Number(shard), id, key }
}

export function unknownUpload(): Refusal {
  return new Refusal(
    'unknown-upload',
    'The upload is complete, has been given up, or was never begun. Post the envelope again, and use the `upload` in the answer.',
    { retryAfter: 0 },
  )
}
