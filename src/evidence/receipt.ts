import * as z from 'zod'
import { attempt, Refusal } from '../base/refusal.js'
import { count, hash, identity, keyId, listOf, parseWith, signature } from '../chain/schema.js'
import type { Trust } from '../chain/trust.js'
import { checkStatement, statementFields } from './statement.js'

export const code = z.string().regex(/^[a-z0-9_-]{1,64}$/)

/** Whether time or a change at the receiver can fix this refusal. If so, the link retries automatically. */
export function isMendable(refusal: string): boolean {
  return ['unknown-principal', 'unknown-key', 'no-route', 'clock-skew', 'proxy-limit'].includes(refusal)
}

const entry = z.strictObject({
  index: count,
  status: z.enum(['accepted', 'duplicate', 'refused']),
  code: code.optional(),
  digest: hash.optional(),
  last_signature: signature.optional(),
})

export const receiptSchema = z.strictObject({
  ...statementFields,
  from: identity,
  ledger_head: hash,
  entries: listOf(entry),
})

const receiptsSchema = listOf(receiptSchema)
const signerSchema = z.object({ by: identity, key_id: keyId })

/** A receiver's signed answer to a batch. */
export type Receipt = z.output<typeof receiptSchema>
export type ReceiptEntry = z.output<typeof entry>

/** One envelope of a batch, as its sender knows it. An unsigned envelope has neither member yet. */
export interface Sent {
  digest?: string
  signature?: string
}

export interface Answered {
  receipts: Receipt[]
  /** One for each envelope sent, in order. */
  entries: ReceiptEntry[]
}

/** Checks that `values` are receipts by `by` for `from` which answer each envelope of `sent` exactly once. */
export function checkReceipts(values: unknown, sent: Sent[], by: string, from: string, trust: Trust): Answered {
  const receipts = attempt(() => parseWith(receiptsSchema, values))
  if (receipts instanceof Refusal) throw invalid('cannot be read.')
  const entries: ReceiptEntry[] = []
  for (const receipt of receipts) {
    if (receipt.by !== by || receipt.from !== from) throw invalid(`is not by ${by} for ${from}.`)
    if (checkStatement('receipt', receipt, trust).revokedAt !== undefined)
      throw invalid('is signed with a revoked key.')
    if (receipt.entries.length === 0) throw invalid('answers nothing.')
    for (const each of receipt.entries) {
      if (entries[each.index] || !answers(each, sent[each.index])) throw invalid('answers something that was not sent.')
      entries[each.index] = each
    }
  }
  if (sent.some((_, index) => !entries[index])) throw invalid('leaves an envelope unanswered.')
  return { receipts, entries }
}

/** The ids of the keys with which `by` claims to have signed these receipts. Nothing is verified. */
export function keysIn(values: unknown, by: string): string[] {
  const signers = Array.isArray(values) ? values.map((value) => signerSchema.safeParse(value).data) : []
  return signers.flatMap((signer) => (signer?.by === by ? [signer.key_id] : []))
}

function answers({ status, digest, last_signature }: ReceiptEntry, sent: Sent | undefined): boolean {
  if (sent?.digest === undefined) return sent !== undefined
  // A gateway that refuses may have been unable to read the envelope, or may lack the card that a Myelin digest needs.
  if (status === 'refused') return (last_signature ?? sent.signature) === sent.signature
  return digest === sent.digest && last_signature === sent.signature
}

function invalid(problem: string): Refusal {
  return new Refusal('receipt-invalid', `The receipt ${problem} Check that both sides have each other's current card.`)
}
