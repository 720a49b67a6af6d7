// What a streamed reply and a large request must be. The number of its request decides that, so the service and its caller agree on it.
import { payloadFor } from './payload.js'

/** What the service did with a streamed call. */
export interface StreamRun {
  /** Whether it has produced every part, and ended its response. */
  isComplete: boolean
  /** Whether it has stopped producing, for any reason. */
  hasStopped: boolean
}

/** Some replies are longer than the window of unread pieces. Each part says where it belongs. */
export function partsOf(request: number): string[] {
  const count = [2, 5, 12, 90][(request * 7 + (request >> 2)) % 4] as number
  return Array.from({ length: count }, (_, index) => `${payloadFor(request + 1)}part ${index}\n`)
}

/** Why the text that a caller has read breaks a promise, if it does. */
export function faultOfStream(request: number, text: string, hasEnded: boolean, run?: StreamRun): string | undefined {
  const whole = partsOf(request).join('')
  if (!whole.startsWith(text)) return 'has a part that is missing, repeated or out of order'
  return hasEnded && (text !== whole || !run?.isComplete) ? 'broke off, and looked complete' : undefined
}

/** Takes a request over the size of an envelope. */
export const PADDING = '.'.repeat(1_048_576)

/** The payload in a request's body. The padding is removed only if all of it has arrived. */
export function withoutPadding(body: Uint8Array): Uint8Array {
  return Buffer.from(body.subarray(-PADDING.length)).toString() === PADDING ? body.subarray(0, -PADDING.length) : body
}
