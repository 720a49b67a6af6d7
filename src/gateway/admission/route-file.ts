// Admits a file. It is routed like any envelope, and if only its parts are missing, an upload begins or continues.

import { Refusal } from '../../base/refusal.js'
import type { Bearer } from '../../chain/jwt.js'
import type { Peer } from '../../config/setup.js'
import type { Upload } from '../../store/state.js'
import { endUploads } from '../commit/files.js'
import type { Transaction } from '../commit/transaction.js'
import { erasedUpload } from '../erasure/subject-erasure.js'
import { unknownUpload } from '../files/ticket.js'
import type { FileState } from '../files/uploads.js'
import { PartsMissing, type Uploads } from '../files/uploads.js'
import type { Outcome } from './admit.js'
import type { Context, Inspected } from './inspect.js'
import type { RouteOptions } from './route.js'
import { route } from './route.js'

interface FileOptions {
  uploads: Uploads
  /** The bytes in use in the store. */
  used: number
  /** Undefined if the envelope had a fault when it was first inspected. */
  file?: FileState | Refusal
}

export async function routeFile(
  tx: Transaction,
  context: Context,
  inspected: Inspected,
  options: RouteOptions,
  { uploads, used, file }: FileOptions,
): Promise<Outcome> {
  if (file instanceof Refusal) inspected.verdict.fault ??= file
  else inspected.file = file
  if (inspected.file?.upload) inspected.verdict.fault ??= await erasedUpload(tx, inspected.file.upload.id)
  const { peer } = context
  try {
    const outcome = await route(tx, context, inspected, options)
    const { message, fingerprint } = inspected
    // An unsigned envelope has a new digest each time that it is posted.
    const isFor = ({ digest, messageId }: Upload): boolean =>
      fingerprint ? messageId === message.messageId : digest === message.digest
    // The parts of a refused envelope must not be kept, and a duplicate needs none.
    endUploads(tx, (each) => each.id === inspected.file?.upload?.id || (each.peer === peer.id && isFor(each)))
    return outcome
  } catch (error) {
    if (!(error instanceof PartsMissing)) throw error
    const upload = inspected.file ? uploads.keep(tx, peer, inspected, inspected.file, used) : unknownUpload()
    if (upload instanceof Refusal) return { status: 'refused', refusal: upload, pending: {} }
    return { status: 'refused', refusal: error, pending: { upload } }
  }
}

/** A link to a broker or a service submits envelopes for a hub, and has no way to get parts from it. */
export function sendsNoParts({ keyId, tokenHash }: Bearer, { gateway }: Peer): Refusal | undefined {
  if (gateway || keyId || tokenHash) return undefined
  return new Refusal('feature-unsupported', 'A file cannot be published over this link. Publish it over HTTP.')
}
