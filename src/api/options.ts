import type { Log } from '../gateway/log.js'

export type Side = 'peers' | 'operators'

export interface AppOptions {
  log: Log
  /** For the bodies that are being read. */
  memoryBudget: number
  /** How many batches a link may have in flight. Above 1 only where one process sees every call. */
  pipelineDepth: number
  /** The time for a new envelope, once the clock can be believed. */
  now(): Promise<number>
  /** Among replicas: throws unless this one may admit and send. */
  confirm?(): Promise<void> | undefined
  /** For a Worker, when its bundle was built. `/healthz` gives it, so that a deployment can be waited for. */
  builtAt?: number
  /** Reads the folder again, where there is one. */
  reload?(): Promise<void>
  /** Copies the store, where it is in files. */
  backup?(): AsyncGenerator<Uint8Array>
  /** Whose calls the port of this call is for, if peers and operators have a port each. */
  sideOf?(env: unknown): Side | undefined
  /** Told of each call that has proved who sent it. */
  onAuthenticated?(env: unknown, caller: string): void
  onUntimelyJwt?(signer: string, signedAt: number): void
}
