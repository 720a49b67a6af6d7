import type { MsgHdrs } from '@nats-io/transport-node'

/** The most messages that go into one admission, and so the most that are unacknowledged. */
export const BATCH = 128

export interface Received {
  subject: string
  data: Uint8Array
  headers?: MsgHdrs
  /** When the stream stored it. */
  storedAt?: number
}

/** What the core NATS listener needs of its bus. */
export interface ListenerCallbacks {
  subjects: string[]
  /** Resolves once the messages are committed or refused. Rejects if they could not be decided on. */
  admit(messages: Received[]): Promise<void>
  up(): void
  down(reason: string): void
  dropped(count: number): void
}
