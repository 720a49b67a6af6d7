// Where a gateway keeps the parts of files: a folder, an S3 bucket or an R2 bucket.

import type { Chunks } from '../base/bytes.js'
import { allOf } from '../base/bytes.js'

/** An object's name is `FOLDER/NAME`. Both consist of letters, digits and hyphens, and a file's folder begins with its store's id. */
export interface Bucket {
  /** The object appears whole or not at all, and is durable when the promise resolves. */
  put(name: string, chunks: Uint8Array[]): Promise<void>
  /** The object's bytes from an offset inside it. Undefined if there is no such object. */
  get(name: string, from: number): Promise<Chunks | undefined>
  /** The folders whose names begin with `prefix`. */
  folders(prefix: string): Promise<string[]>
  /** The names in a folder, without the folder's own. */
  names(folder: string): Promise<string[]>
  /** Deletes a folder with its objects, if it exists. */
  remove(folder: string): Promise<void>
  /** The bytes that are left, where they can run out. */
  free?(): Promise<number>
}

export interface StoredObject {
  name: string
  bytes: Uint8Array
}

/** The objects that belong to these stores, still encrypted. One that is deleted meanwhile is left out. */
export async function* objectsOf(bucket: Bucket, stores: Iterable<{ id: string }>): AsyncGenerator<StoredObject> {
  for (const { id } of stores)
    for (const folder of await bucket.folders(id))
      for (const each of await bucket.names(folder)) {
        const name = `${folder}/${each}`
        const chunks = await bucket.get(name, 0)
        if (chunks) yield { name, bytes: await allOf(chunks) }
      }
}
