// One hub's connection to its broker. It reconnects for ever.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import {
  type ConnectionOptions,
  connect,
  credsAuthenticator,
  type NatsConnection,
  nkeyAuthenticator,
  PermissionViolationError,
} from '@nats-io/transport-node'
import { utf8 } from '#primitives'
import { Refusal } from '../../base/refusal.js'
import { isLoopback, shortBackoff } from '../../client/http.js'
import type { ReadFile } from '../../gateway/links/connector.js'
import { brokerReason } from './errors.js'
import type { NatsConfig } from './settings.js'

/** What it takes to connect, with every file read. It is plain data, so that a change can be noticed. */
export interface Access {
  options: ConnectionOptions
  credentials?: string
  seed?: string
}

/** The subjects that the broker denied to each connection. The broker reports a denial asynchronously. */
const denials = new WeakMap<NatsConnection, Set<string>>()

export function accessFor(config: NatsConfig, readFile: ReadFile): Access {
  const { servers, user, password, password_file, token_file, nkey_file, credentials_file, tls } = config
  const read = (file?: string): string | undefined => file && readFile(file)
  const secret = (file: string | undefined, shape: RegExp, what: string): string | undefined => {
    const found = file && shape.exec(read(file)?.trim() ?? '')?.[0]
    if (file && !found) throw new Refusal('invalid-field', `${file} must hold ${what}.`)
    return found
  }
  const isLocal = servers.every((server) => isLoopback(server.toLowerCase().replace(/^\w+:\/\/|:\d+\/?$/g, '')))
  // The client ignores a URL's scheme, and has one setting for all servers.
  const needsTls =
    tls !== undefined ||
    servers.some((server) => /^(tls|wss):\/\//i.test(server)) ||
    !(isLocal || config.allow_plaintext)
  const pem = Object.fromEntries(Object.entries(tls ?? {}).map(([name, file]) => [name, read(file)]))
  return {
    options: {
      servers,
      // Connect only to the configured servers. A cluster announces its other members, which may be in any country.
      ignoreClusterUpdates: true,
      user,
      pass: password ?? read(password_file)?.trim(),
      token: secret(token_file, /^.+$/, 'the token, on one line'),
      inboxPrefix: config.inbox_prefix,
      // The client would ask a name server where `localhost` is.
      ...(needsTls ? { tls: pem } : { resolve: !isLocal }),
    },
    // The NATS client cannot parse a credentials file with CRLF line endings.
    credentials: read(credentials_file)?.replaceAll('\r', ''),
    seed: secret(nkey_file, /\bSU[A-Z2-7]{56}\b/, "a user's nkey seed, which begins with SU"),
  }
}

export async function connectTo(
  { options, credentials, seed }: Access,
  extra: ConnectionOptions = {},
): Promise<NatsConnection> {
  const authenticator = credentials ? credsAuthenticator(utf8(credentials)) : seed && nkeyAuthenticator(utf8(seed))
  const nats = await connect({
    ...options,
    ...(authenticator && { authenticator }),
    name: 'stampgate',
    noEcho: true,
    timeout: 5000,
    ...extra,
  })
  void noteDenials(nats)
  return nats
}

/** Which of these subjects, just published to, the broker refused. */
export async function deniedAmong(nats: NatsConnection, subjects: string[]): Promise<string[]> {
  await nats.flush()
  await nextTurn()
  const denied = denials.get(nats)
  // A broker removes its own domain from a subject before it checks permissions.
  const forms = (subject: string): string[] => [subject, subject.replace(/^\$JS\.[^.]+\.API\./, '$JS.API.')]
  return [...new Set(subjects)].filter((subject) => forms(subject).some((form) => denied?.delete(form)))
}

async function noteDenials(nats: NatsConnection): Promise<void> {
  const denied = new Set<string>()
  denials.set(nats, denied)
  for await (const status of nats.status())
    if (
      status.type === 'error' &&
      status.error instanceof PermissionViolationError &&
      status.error.operation === 'publish'
    )
      denied.add(status.error.subject)
}

/** The wait before trying the broker again, which `signal` cuts short. */
export function waitBeforeRetry(failures: number, signal: AbortSignal): Promise<void> {
  return sleep(shortBackoff(failures), undefined, { signal }).catch(() => undefined)
}

export interface ConnectionEvents {
  /** The connection is up, for the first time or again. `signal` aborts when it is lost. */
  up(nats: NatsConnection, signal: AbortSignal): void
  down(reason: string): void
}

export class Connection {
  readonly #stopping = new AbortController()
  #nats?: NatsConnection
  #session?: AbortController

  constructor(
    private readonly access: Access,
    private readonly events: ConnectionEvents,
  ) {
    void this.#run()
  }

  /** Throws while there is no connection, so that nothing waits unseen in the client's buffer. */
  get live(): NatsConnection {
    if (this.#nats && this.#session) return this.#nats
    throw new Refusal('broker-down', 'There is no connection to the broker. Check it, and the nats settings.')
  }

  async stop(): Promise<void> {
    this.#stopping.abort()
    const nats = this.#session && this.#nats
    this.#endSession()
    // Give buffered acks a second to reach the broker.
    await Promise.race([nats?.flush().catch(() => undefined), sleep(1000, undefined, { ref: false })])
    await this.#nats?.close()
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopping
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        const nats = await connectTo(this.access, {
          maxReconnectAttempts: -1,
          reconnectTimeWait: 250,
          pingInterval: 15_000,
          maxPingOut: 2,
        })
        if (signal.aborted) return await nats.close()
        failures = 1
        this.#nats = nats
        this.#beginSession(nats)
        void this.#follow(nats)
        throw (await nats.closed()) ?? new Refusal('broker-down', 'The connection closed.')
      } catch (error) {
        this.#endSession()
        if (!signal.aborted) this.events.down(brokerReason(error))
      }
      await waitBeforeRetry(failures, signal)
    }
  }

  async #follow(nats: NatsConnection): Promise<void> {
    for await (const status of nats.status()) {
      if (this.#stopping.signal.aborted) return
      if (status.type === 'reconnect') this.#beginSession(nats)
      else if (status.type === 'disconnect') {
        this.#endSession()
        this.events.down('The broker went away.')
      }
    }
  }

  #beginSession(nats: NatsConnection): void {
    this.#endSession()
    this.#session = new AbortController()
    this.events.up(nats, this.#session.signal)
  }

  #endSession(): void {
    this.#session?.abort()
    this.#session = undefined
  }
}
