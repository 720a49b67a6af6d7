// Copies of one store may share a bucket, as in a restore drill. They have the same id, and each knows only its own
// files. So each copy writes a keep list into the bucket, with the folders that it needs, and deletes nothing that
// another copy may need. An erasure does not wait for this, because it destroys the file's key.

import { utf8 } from '#primitives'
import { allOf } from '../../base/bytes.js'
import { decodeText } from '../../base/json.js'
import type { Bucket } from '../../store/bucket.js'

/** A copy that has not renewed its list for this long is taken to be gone. */
const GONE_MS = 7 * 86_400_000

/** One copy of a store. `copyId` is that of `Runtime`. */
export interface StoreCopy {
  storeId: string
  copyId?: string
}

/** The name says which copy made the folder, so the folder is safe before that copy has renewed its list. */
export function newFolder({ storeId, copyId = '' }: StoreCopy): string {
  return `${storeId}-${copyId}${crypto.randomUUID().slice(copyId.length)}`
}

export async function writeKeepList(bucket: Bucket, copy: StoreCopy, folders: string[], now: number): Promise<void> {
  if (copy.copyId) await bucket.put(`${prefixOf(copy)}${copy.copyId}/list`, [utf8([now, ...folders].join('\n'))])
}

/** Those of the folders that no other copy may need. It also deletes the lists of the copies that are gone. */
export async function unkept(bucket: Bucket, copy: StoreCopy, folders: string[], now: number): Promise<string[]> {
  let rest = folders
  for (const name of copy.copyId ? await bucket.folders(prefixOf(copy)) : []) {
    const other = name.slice(prefixOf(copy).length)
    const list = other !== copy.copyId && (await bucket.get(`${name}/list`, 0))
    if (!list) continue
    const [writtenAt, ...listed] = decodeText(await allOf(list)).split('\n')
    const kept = new Set(listed)
    if (now - Number(writtenAt) > GONE_MS) await bucket.remove(name)
    else rest = rest.filter((id) => !kept.has(id) && !id.startsWith(`${copy.storeId}-${other}`))
  }
  return rest
}

/** It does not begin with the store's id, so that no backup takes a list along and puts it back when it is stale. */
function prefixOf({ storeId }: StoreCopy): string {
  return `keep-${storeId}-`
}
