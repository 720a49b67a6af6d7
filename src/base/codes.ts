// Every code that a `Refusal` can have. Programs branch on these, so one that is in the docs never changes.

/** The codes that a gateway answers with, each with the HTTP status of the response. */
const STATUSES = {
  // The request, or an envelope's form.
  malformed: 400,
  'duplicate-key': 400,
  'invalid-field': 400,
  'ambiguous-request': 400,
  'non-finite-number': 400,
  'unsafe-number': 400,
  unauthenticated: 401,
  'peer-removed': 401,
  'key-retired': 401,
  forbidden: 403,
  'not-found': 404,
  'streaming-unsupported': 405,
  timeout: 408,
  'id-conflict': 409,
  'queue-conflict': 409,
  'export-mismatch': 409,
  'out-of-order': 409,
  'reload-refused': 409,
  'parts-missing': 409,
  'part-repeated': 409,
  'unknown-upload': 409,
  'part-short': 400,
  'part-surplus': 400,
  'part-wrong': 400,
  gone: 410,
  'range-invalid': 416,
  'file-too-large': 413,
  'envelope-too-large': 413,
  'batch-too-large': 413,
  'unsupported-media-type': 415,
  'upgrade-required': 426,

  // The chain of stamps.
  'at-outside-freshness': 403,
  'chain-broken': 403,
  'chain-empty': 403,
  'chain-loop': 403,
  'chain-stack-binding-unresolved': 403,
  'chain-too-long': 403,
  'clock-skew': 403,
  'key-not-valid': 403,
  'key-revoked': 403,
  'location-mismatch': 403,
  'originator-principal-binding-violation': 403,
  'stamp-signature-invalid': 403,
  'unknown-key': 403,
  'unknown-principal': 403,
  'untrusted-hub': 403,
  'wrong-recipient': 403,
  'wrong-sender': 403,

  // Routes and policy.
  'classification-local': 403,
  'clearance-exceeded': 403,
  'data-subject-required': 403,
  'feature-unsupported': 403,
  erased: 403,
  expired: 403,
  'max-hop-exceeded': 403,
  'model-class-violation': 403,
  'member-removed': 403,
  'no-route': 403,
  'not-a-holder': 403,
  'not-a-reader': 403,
  'not-an-event': 403,
  'not-your-subject': 403,
  'policy-loosened': 403,
  'residency-violation': 403,
  'seal-required': 403,
  'wrong-format': 403,

  // A call to a service.
  'unexpected-reply': 403,
  'method-not-allowed': 403,
  'path-not-allowed': 403,
  'sealed-request': 403,
  'tool-not-allowed': 403,
  'ambiguous-route': 409,
  cancelled: 409,
  'calls-unsupported': 502,
  'link-refused': 502,
  'outcome-unknown': 502,
  'reply-broken': 502,
  'reply-invalid': 502,
  'reply-too-large': 502,
  'service-unreachable': 502,
  'call-timeout': 504,
  'call-too-long': 504,

  // A stored file cannot be read, and trying again will not help.
  'content-damaged': 410,
  // A peer has reached a limit.
  'peer-store-full': 429,
  'too-many-calls': 429,
  'too-many-leases': 429,
  'too-many-names': 429,
  'too-many-pulls': 429,
  'too-many-queues': 429,
  'too-many-refusals': 429,
  'too-many-sockets': 429,
  'too-many-uploads': 429,

  // A temporary condition of the gateway itself.
  busy: 503,
  'clock-ahead': 503,
  'clock-behind': 503,
  'clock-unconfirmed': 503,
  'erasure-not-journaled': 503,
  'files-unavailable': 503,
  internal: 503,
  'login-unavailable': 503,
  misconfigured: 503,
  'no-signing-key': 503,
  outdated: 503,
  'settings-differ': 503,
  stopping: 503,
  'store-conflict': 503,
  'store-damaged': 503,
  'store-full': 503,
  'store-missing': 503,
  'store-unavailable': 503,
  upgrading: 503,
} as const

/** These end a socket. */
type SocketCode = 'replaced' | 'shard-required' | 'silent' | 'slow-reader' | 'unknown-cursor'

/** Why a link or a client could not hand something over. */
type LinkCode =
  | 'broker-down'
  | 'broker-refused'
  | 'confirmation-invalid'
  | 'connection-lost'
  | 'erasure-invalid'
  | 'erasure-unsupported'
  | 'greeting-invalid'
  | `http-${number}`
  | 'proxy-limit'
  | 'receipt-invalid'
  | 'refused'
  | 'unreachable'

/** Why a hub could not seal an envelope, or open one. */
type SealCode = 'no-age-key' | 'seal-mismatch' | 'seal-unreadable'

/** What is wrong with an export or a proof. */
type EvidenceCode =
  | 'content-mismatch'
  | 'content-needed'
  | 'digest-mismatch'
  | 'entry-altered'
  | 'head-invalid'
  | 'head-missing'
  | 'ledger-broken'
  | 'nothing-to-check'
  | 'terms-missing'
  | 'checkpoint-invalid'
  | 'inclusion-invalid'

/** What is wrong with a root key, a signed version of some cards, or a directory. */
type DocumentCode =
  | 'cards-unsigned'
  | 'directory-expired'
  | 'directory-expiring'
  | 'directory-not-fetched'
  | 'document-forked'
  | 'document-invalid'
  | 'document-too-large'
  | 'no-root'
  | 'older-version'
  | 'root-changed'
  | 'root-unavailable'
  | 'rotation-failed'
  | 'wrong-signer'

/** Why a command, or a gateway's start, failed. */
type CommandCode =
  | 'backup-failed'
  | 'cannot-edit'
  | 'cannot-listen'
  | 'command-failed'
  | 'demo-failed'
  | 'file-error'
  | 'file-unreadable'
  | 'fingerprint-mismatch'
  | 'folder-in-use'
  | 'invalid-key'
  | 'no-cards'
  | 'no-folder'
  | 'no-store-key'
  | 'no-wrangler'
  | 'not-confirmed'
  | 'not-running'
  | 'overlap'
  | 'shards-changed'
  | 'store-locked'
  | 'store-moved'
  | 'store-not-moved'
  | 'store-too-new'
  | 'wrong-store'
  | 'wrong-store-key'

export type Code = keyof typeof STATUSES | SocketCode | LinkCode | SealCode | EvidenceCode | DocumentCode | CommandCode
export type Status = (typeof STATUSES)[keyof typeof STATUSES]

/** A code without a status is not meant for a response. If it ends a request anyway, that is the gateway's fault. */
export function statusOf(code: Code): Status {
  return Object.hasOwn(STATUSES, code) ? STATUSES[code as keyof typeof STATUSES] : 503
}

/** A code that another gateway gave. It may run a later release, so this may be one that is not listed here. */
export function foreignCode(text: string): Code {
  return text as Code
}
