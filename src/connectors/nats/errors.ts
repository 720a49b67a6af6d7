// Describes a broker's failures. The broker's own text can quote a message, so it is never repeated.
import { JetStreamApiCodes, JetStreamApiError } from '@nats-io/jetstream'
import { PermissionViolationError } from '@nats-io/transport-node'
import { Refusal } from '../../base/refusal.js'

const NO_ANSWER = 'The broker did not answer in time. Check it, and nats.domain if JetStream is behind a leaf node.'
const NO_JETSTREAM = 'JetStream does not answer. Enable it for this account, or correct nats.domain.'

export const NO_INBOX =
  'The broker does not let this user subscribe to its replies. Allow _INBOX.>, or set nats.inbox_prefix.'

const BY_NAME: Record<string, string> = {
  AuthorizationError: 'Authorization failed. Check the login in the nats settings.',
  UserAuthenticationExpiredError: 'The login has expired. Renew the credentials.',
  TimeoutError: NO_ANSWER,
  JetStreamNotEnabled: NO_JETSTREAM,
  NoResponders: NO_JETSTREAM,
  ProtocolError: "The broker reported a protocol error. See the broker's log.",
}

export function brokerReason(error: unknown): string {
  if (error instanceof Refusal) return error.message
  const causes: Error[] = []
  for (let cause = error; cause instanceof Error; cause = cause.cause) causes.push(cause)
  return causes.map(knownReason).findLast(Boolean) ?? "The exchange with the broker failed. See the broker's log."
}

export function brokerFailure(error: unknown): Refusal {
  return error instanceof Refusal ? error : new Refusal('broker-down', brokerReason(error))
}

/** `subjects` must be our own words, and not those of the broker's error. */
export function notAllowed(action: 'publish' | 'subscribe', subjects: string[]): Refusal {
  return new Refusal(
    'broker-refused',
    `The broker does not let this user ${action} to ${subjects.join(', ')}. Allow it.`,
  )
}

function knownReason(error: Error): string | undefined {
  if (error instanceof PermissionViolationError)
    return error.operation === 'publish'
      ? 'The broker denies this user a subject that it must publish to. Run `stampgate check`.'
      : NO_INBOX
  if (error instanceof JetStreamApiError)
    return error.code === JetStreamApiCodes.StreamNotFound
      ? 'The stream does not exist. Create it, or correct nats.stream and nats.domain.'
      : `JetStream answered with error ${Number(error.code)}. \`nats errors lookup ${Number(error.code)}\` explains it.`
  if (error.message === "server does not support 'tls'")
    return 'The broker does not offer TLS, so nothing was sent. Give it a certificate.'
  if (error.message.startsWith('nkeys:')) return 'The key in the login file is not valid. Get the file again.'
  const { code } = error as NodeJS.ErrnoException
  if (typeof code === 'string' && /^[A-Z][A-Z\d_]{3,60}$/.test(code))
    return /CERT|TLS|SSL|SIGNATURE/.test(code)
      ? `TLS with the broker failed (${code}). Check its certificate, and nats.tls.`
      : `The broker cannot be reached (${code}). Check it, and nats.servers.`
  return BY_NAME[error.name]
}
