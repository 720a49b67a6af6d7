import { createSecureContext } from 'node:tls'
import { invalidField, reasonOf } from '../base/refusal.js'
import type { Config } from '../config/schema.js'
import { readText } from './files.js'
import type { Folder } from './folder.js'
import type { Certificate } from './listener.js'

/** The certificate and key that the gateway serves TLS with. Undefined if TLS is off. */
export function certificateOf(folder: Folder, { tls }: Config): Certificate | undefined {
  if (!tls) return undefined
  const certificate = { cert: readText(folder.path(tls.cert)), key: readText(folder.path(tls.key)) }
  try {
    createSecureContext(certificate)
    return certificate
  } catch (error) {
    throw invalidField('tls', `does not name a PEM certificate and its key (${reasonOf(error)}). Check both files.`)
  }
}
