import type { Refusal } from '../../base/refusal.js'
import type { Hop } from '../../chain/chain.js'
import type { Policy } from '../../sovereignty/policy.js'

/** The verdict on one record, or on something that only several records show. */
export interface Finding {
  file?: string
  line?: number
  /** `envelope`, `proof`, a ledger line's type, or `reconciliation`. */
  kind: string
  authentic: boolean
  /** Without a fault it is ok. */
  fault?: Refusal
  notice?: Refusal
  about?: Subject
  /** For a proof: what else it shows. */
  confirms?: { receipt_by?: string; content: boolean }
}

/** The envelope that a finding concerns. */
export interface Subject {
  digest: string
  messageId: string
  topic: string
  policy: Policy
  hops: Pick<Hop, 'identity' | 'stampedBy' | 'at' | 'location' | 'to' | 'toLocation'>[]
}

export function placeOf({ file, line }: Finding): string {
  return [file, line].filter(Boolean).join(':')
}
