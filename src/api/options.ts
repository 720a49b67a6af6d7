import type { Context } from 'hono'
import type { Bearer } from '../chain/jwt.js'
import type { Network } from '../client/network.js'
import type { Peer } from '../config/setup.js'
import type { Operator } from '../evidence/operator.js'
import type { Log } from '../gateway/log.js'

export type Side = 'peers' | 'operators'

/** The peer that sent a request, and the credential that it used. */
export interface Caller {
  bearer: Bearer
  peer: Peer
}

/** Throws unless a peer sent the request. With `publishes`, it also refuses a JWT that may only subscribe. */
export type Authenticate = (c: Context, publishes: boolean) => Promise<Caller>

export interface AppOptions {
  log: Log
  /** For reading the keys of the operators' login. */
  network: Network
  /** Who runs the command, while a command has opened the gateway in its own process. */
  commandUser?(): Operator | undefined
  /** The bytes that request bodies may take in total. */
  memoryBudget: number
  /** How many batches a link may have in flight. Above 1 only where one process sees every request. */
  pipelineDepth: number
  /** The time for a new envelope. Resolves once the clock can be trusted. */
  now(): Promise<number>
  /** Among replicas: throws unless this one may admit and send. */
  confirm?(): Promise<void> | undefined
  /** For a Worker, when its bundle was built. `/healthz` gives it, so that a deployment can be waited for. */
  builtAt?: number
  /** For a runtime that sends Content-Length only for a stream of its own kind. */
  withLength?(body: ReadableStream<Uint8Array>, length: number): ReadableStream<Uint8Array>
  /** Reads the folder again, where there is one. */
  reload?(): Promise<void>
  /** Copies the store, where it is in files. */
  backup?(): AsyncGenerator<Uint8Array>
  /** Which side the request's port serves, if peers and operators have separate ports. */
  sideOf?(env: unknown): Side | undefined
  /** Called for each request that has authenticated. */
  onAuthenticated?(env: unknown, caller: string): void
  onUntimelyJwt?(signer: string, signedAt: number): void
}
