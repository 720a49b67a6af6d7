import type { Refusal } from '../base/refusal.js'
import type { Chain } from '../chain/chain.js'
import type { Signer } from '../chain/signer.js'
import type { Trust } from '../chain/trust.js'
import type { Place } from '../sovereignty/places.js'

export const FORMAT_NAMES = ['stamped', 'myelin'] as const
export type Format = (typeof FORMAT_NAMES)[number]

/** The party that a task is for. At least one member is known. */
export interface Addressee {
  principal?: string
  /** The signed `target_assistant`. */
  assistant?: string
}

/** The hop that a new stamp describes. */
export interface Handover {
  at: number
  to: string
  toLocation: Place
}

/** An envelope of any format without its content, as a ledger keeps it. Each `…Text` is canonical JSON (RFC 8785). */
export interface Trail extends Chain {
  format: Format
  digest: string
  messageId: string
  topic: string
  derivedFrom?: string
  ttlSeconds?: number
  headerText: string
  stampTexts: string[]
}

/** A whole envelope of any format, as the gateway and the client handle it. */
export interface Message<Wire = unknown> extends Trail {
  envelope: Wire
  /** The envelope as JSON without its stamps, serialised again from the parsed value. */
  content(): { text: string; bytes: number }
  /** The stamp that `signer` adds to hand the envelope on. */
  nextStamp(signer: Signer, handover: Handover): { text: string; signature: string }
  /** The only party that the envelope is for, if its format can name one. */
  addressee?(trust: Trust): Addressee | undefined
  /** Why these gateways could not each add a stamp in turn, if the format limits that. */
  onwardBarrier?(gateways: string[]): Refusal | undefined
}

/** The JSON to send, joined from the content and the stamps, which are stored separately. */
export function wireText(contentText: string, stampTexts: string): string {
  return `${contentText.slice(0, -1)},"signed_by":[${stampTexts}]}`
}
