// One peer's connection to its broker, made again without end.
import { setTimeout as sleep } from 'node:timers/promises'
import {
  type ConnectionOptions,
  connect,
  credsAuthenticator,
  type NatsConnection,
  PermissionViolationError,
} from '@nats-io/transport-node'
import { Refusal, reasonOf } from '../../base/refusal.js'
import { backoff, isLoopback } from '../../client/http.js'
import type { NatsConfig } from '../../gateway/config.js'
import { readText } from '../files.js'
import type { Folder } from '../folder.js'

/** What it takes to connect, with every file read. It is plain data, so that a change can be noticed. */
export interface Access {
  options: ConnectionOptions
  credentials?: string
}

export function accessFor(config: NatsConfig, folder: Folder): Access {
  const { servers, user, password, password_file, credentials_file, inbox_prefix, tls, allow_plaintext } = config
  const read = (file?: string): string | undefined => file && readText(folder.path(file))
  const isLocal = (server: string): boolean =>
    !server.startsWith('tls:') && isLoopback(server.replace(/^\w+:\/\/|:\d+\/?$/g, ''))
  const needsTls = tls !== undefined || (!allow_plaintext && !servers.every(isLocal))
  const pem = Object.fromEntries(Object.entries(tls ?? {}).map(([name, file]) => [name, read(file)]))
  return {
    options: {
      servers,
      user,
      pass: password ?? read(password_file)?.trim(),
      inboxPrefix: inbox_prefix,
      ...(needsTls && { tls: pem }),
    },
    // The client's reader of this file knows only one kind of line end.
    credentials: read(credentials_file)?.replaceAll('\r', ''),
  }
}

export function connectTo({ options, credentials }: Access, extra: ConnectionOptions = {}): Promise<NatsConnection> {
  const authenticator = credentials ? credsAuthenticator(new TextEncoder().encode(credentials)) : undefined
  return connect({
    ...options,
    ...(authenticator && { authenticator }),
    name: 'stampgate',
    noEcho: true,
    timeout: 5000,
    ...extra,
  })
}

/** The wait before trying the broker again, which `signal` cuts short. */
export function beforeRetry(failures: number, signal: AbortSignal): Promise<void> {
  return sleep(Math.min(backoff(failures), 5000), undefined, { signal }).catch(() => undefined)
}

export interface ConnectionEvents {
  /** A stretch of unbroken connection begins. `signal` aborts when it ends. */
  up(nats: NatsConnection, signal: AbortSignal): void
  down(reason: string): void
}

export class Connection {
  /** Subjects that the broker has just refused us. It reports those apart from the publish. */
  readonly denied = new Set<string>()
  readonly #stopping = new AbortController()
  #nats?: NatsConnection
  #stretch?: AbortController

  constructor(
    private readonly access: Access,
    private readonly events: ConnectionEvents,
  ) {
    void this.#run()
  }

  /** Throws while there is no connection, so that nothing waits unseen in the client's buffer. */
  get live(): NatsConnection {
    if (this.#nats && this.#stretch) return this.#nats
    throw new Refusal('broker-down', 'There is no connection to the broker. Check it, and the nats settings.')
  }

  async stop(): Promise<void> {
    this.#stopping.abort()
    const nats = this.#stretch && this.#nats
    this.#endStretch()
    // Acks are still on their way out.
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
        this.#beginStretch(nats)
        void this.#follow(nats)
        throw (await nats.closed()) ?? new Error('The connection closed.')
      } catch (error) {
        this.#endStretch()
        if (!signal.aborted) this.events.down(reasonOf(error))
      }
      await beforeRetry(failures, signal)
    }
  }

  async #follow(nats: NatsConnection): Promise<void> {
    for await (const status of nats.status()) {
      if (this.#stopping.signal.aborted) return
      if (status.type === 'reconnect') this.#beginStretch(nats)
      else if (status.type === 'disconnect') {
        this.#endStretch()
        this.events.down('The broker went away.')
      } else if (status.type === 'error' && status.error instanceof PermissionViolationError) {
        if (status.error.operation === 'publish') this.denied.add(status.error.subject)
        else this.events.down(status.error.message)
      }
    }
  }

  #beginStretch(nats: NatsConnection): void {
    this.#endStretch()
    this.#stretch = new AbortController()
    this.events.up(nats, this.#stretch.signal)
  }

  #endStretch(): void {
    this.#stretch?.abort()
    this.#stretch = undefined
  }
}
