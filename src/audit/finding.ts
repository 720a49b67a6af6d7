import type { Hop } from '../chain/chain.js'
import type { Confirmation } from '../evidence/erasure.js'
import type { Policy } from '../sovereignty/policy.js'
import type { DoubtCode, FailureCode, NoticeCode, ShortfallCode } from './codes.js'
import type { Position } from './spill.js'
import { visible } from './words.js'

/** Programs branch on `code`, and people read `message`. */
export interface Reason<Code extends string = FailureCode> {
  code: Code
  message: string
  /** The index of the stamp at fault. */
  stamp?: number
  /** The party whose card or key is missing. */
  signer?: string
  /** The field at fault. */
  path?: string
}

export type Notice = Reason<NoticeCode>

/** A key whose signature was checked. */
export interface SigningKey {
  owner: string
  id: string
}

/** The verdict on one record, or on something that only a comparison of records shows. */
export interface Finding {
  file?: string
  line?: number
  /** `envelope`, `proof`, `checkpoint`, `file`, a ledger line's type, or `reconciliation`. */
  kind: string
  authentic: boolean
  /** A forgery or a forbidden release. A finding without a fault has passed. */
  fault?: Reason
  /** True if, because of the fault, the export cannot be shown to be what its gateway signed. */
  breaksExport?: boolean
  /** No check failed, but evidence is missing. */
  shortfall?: Reason<ShortfallCode>
  /** Information for the auditor. A notice is not a failure. */
  notice?: Notice
  about?: Subject
  /** The keys that signed the record, or anything in it. */
  keys?: SigningKey[]
  /** For a proof: what else it shows. */
  confirms?: { receipt_by?: string; content: boolean; confirmations?: Confirmation[] }
  /** For the proof of a data subject's erasure. `data_subject` is present only if the proof discloses it. */
  subjectErasure?: {
    request_id: string
    by: string
    published_until: string
    data_subject?: string
    confirmations: Confirmation[]
  }
  /** For a file: the envelope whose payload it is. */
  payloadOf?: { digest: string; bytes: number }
  /** For a valid sealed envelope or file. If an age key opened it, this describes the plaintext but never contains it. */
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
  /** The gateway whose ledger lacks what this record shows, as it would after a rollback to an older copy. */
  lackedBy?: string
}

export interface Cosigning {
  /** A gateway, or the name of a public witness. */
  by: string
  at: number
  /**
   * True if the cosigner is another party, and the auditor supplied its key, and that key is not revoked. The audit
   * relies on no other cosignature.
   */
  isVouched: boolean
}

export interface CheckpointShown {
  gateway: string
  shard: number
  origin: string
  /** The number of the last entry that the checkpoint covers. `entry` is the entry whose inclusion a proof shows. */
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
 * A reason why some questions cannot be answered with a yes. The message says what would settle it. With `isShortfall`,
 * evidence is missing and the command exits with code 3. Other doubts do not change the exit code.
 */
export type Doubt = {
  questions: Question[]
  /** The gateway whose export of the period is missing. */
  needs?: string
} & ((Reason<ShortfallCode> & { isShortfall: true }) | (Reason<DoubtCode> & { isShortfall: false }))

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

export function whereIs({ file = '', line }: Finding): string {
  return visible(line ? `Line ${line} of ${file}` : file)
}

/** Whose card a finding asks for. */
export function unknownSigner({ fault }: Finding): string {
  return fault?.signer ?? 'its signer'
}

export function isMissingCard({ code }: Reason): boolean {
  return code === 'unknown-principal' || code === 'unknown-key'
}

/** Copies a reason into a plain object. A `Refusal` is an Error, whose message JSON.stringify would drop. */
export function plainReason<Code extends string>({ code, path, stamp, signer, message }: Reason<Code>): Reason<Code> {
  return { code, path, stamp, signer, message }
}
