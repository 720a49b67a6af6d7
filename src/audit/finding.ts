import type { Hop } from '../chain/chain.js'
import type { Confirmation } from '../evidence/erasure.js'
import type { Policy } from '../sovereignty/policy.js'
import type { DoubtCode, FailureCode, NoticeCode, ShortfallCode } from './codes.js'
import type { Position } from './spill.js'

/** Programs branch on `code`, and people read `message`. */
export interface Reason<Code extends string = FailureCode> {
  code: Code
  message: string
  /** The index of the stamp at fault. */
  stamp?: number
  /** The field at fault. */
  path?: string
}

export type Notice = Reason<NoticeCode>

/** A key whose signature was checked. */
export interface SigningKey {
  owner: string
  id: string
}

/** The verdict on one record, or on something that only several records show. */
export interface Finding {
  file?: string
  line?: number
  /** `envelope`, `proof`, `checkpoint`, a ledger line's type, or `reconciliation`. */
  kind: string
  authentic: boolean
  /** A forgery or a forbidden release. Without one it is ok. */
  fault?: Reason
  /** Whether the fault leaves it unproved that the export is what its gateway signed. */
  breaksExport?: boolean
  /** Nothing failed, but the evidence falls short. */
  shortfall?: Reason<ShortfallCode>
  /** Worth knowing, and no failure. */
  notice?: Notice
  about?: Subject
  /** The keys that signed the record, or anything in it. */
  keys?: SigningKey[]
  /** For a proof: what else it shows. */
  confirms?: { receipt_by?: string; content: boolean; confirmations?: Confirmation[] }
  /** For a sound, sealed envelope. With an age key it tells of the plaintext, and never holds it. */
  sealed?: { opened: false } | { opened: true; payload_type: string; bytes: number; sha256: string }
  /** For a checkpoint that was given as a file, or a proof that has one. */
  checkpoint?: CheckpointShown
}

export type Verdict = Omit<Finding, 'file' | 'line' | 'kind'>

/** A finding about a line of the input. */
export interface Remark {
  position: Position
  about?: Subject
  fault?: Reason
  notice?: Notice
  /** The gateway whose ledger lacks what this record shows, as it would if it had been put back. */
  lackedBy?: string
}

export interface Cosigning {
  /** A gateway, or the name of a public witness. */
  by: string
  at: number
  /** Whether it is another party's, under a key that the auditor gave and that is not revoked. Otherwise nothing rests on it. */
  isVouched: boolean
}

export interface CheckpointShown {
  gateway: string
  shard: number
  origin: string
  /** The last entry that it covers, and the one that a proof shows to be under it. */
  through: number
  entry?: number
  isKeyRevoked: boolean
  cosignings: Cosigning[]
}

/** The envelope that a finding concerns. */
export interface Subject {
  digest: string
  messageId: string
  topic: string
  policy: Policy
  hops: Pick<Hop, 'identity' | 'stampedBy' | 'at' | 'location' | 'to' | 'toLocation'>[]
}

export const QUESTIONS = {
  stayed: 'Did data stay where its policy requires?',
  arrived: 'Did everything that was sent arrive?',
  erased: 'Was content erased on time?',
} as const

export type Question = keyof typeof QUESTIONS

export const EVERY_QUESTION = Object.keys(QUESTIONS) as Question[]

/**
 * Why some questions cannot be answered with a yes. The message says what would settle it. With `isShortfall` the
 * evidence that was given falls short, which is exit 3. Otherwise it only has its limits.
 */
export type Doubt = { questions: Question[] } & (
  | (Reason<ShortfallCode> & { isShortfall: true })
  | (Reason<DoubtCode> & { isShortfall: false })
)

export function shortfall(code: ShortfallCode, message: string, questions = EVERY_QUESTION): Doubt {
  return { code, message, questions, isShortfall: true }
}

export function doubt(code: DoubtCode, message: string, questions = EVERY_QUESTION): Doubt {
  return { code, message, questions, isShortfall: false }
}

export function isDoubt(found: object): found is Doubt {
  return 'questions' in found
}

export function fileAndLine({ file, line }: Finding): string {
  return [file, line].filter(Boolean).join(':')
}

export function isMissingCard({ code }: Reason): boolean {
  return code === 'unknown-principal' || code === 'unknown-key'
}

/** As plain data, which a `Refusal` is not. */
export function plainReason<Code extends string>({ code, path, stamp, message }: Reason<Code>): Reason<Code> {
  return { code, path, stamp, message }
}
