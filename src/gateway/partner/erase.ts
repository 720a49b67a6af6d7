// Asks a partner to erase envelopes, over either transport.
import { Refusal } from '../../base/refusal.js'
import type { Setup } from '../../config/setup.js'
import type { ErasureAnswer } from '../../evidence/erasure.js'
import { type PendingErasure, requestsFor, unable } from '../erasure/requests.js'
import type { PartnerApi } from './api.js'

export async function askToErase(
  partner: { id: string; features?: string[]; api: Pick<PartnerApi, 'erase'> },
  erasures: PendingErasure[],
  setup: Setup,
  now: number,
): Promise<ErasureAnswer[]> {
  const { requests, unsent } = requestsFor(erasures, partner, setup, now)
  try {
    return [...(await partner.api.erase({ requests })).answers, ...unsent]
  } catch (error) {
    if (!(error instanceof Refusal)) throw error
    // The gateway itself, and not a proxy, says that it has no such route.
    if (error.code === 'not-found') return unable(erasures)
    // The path names the field of the answer that is invalid.
    if (error.path !== undefined) return unable(erasures, 'confirmation-invalid')
    throw error
  }
}
