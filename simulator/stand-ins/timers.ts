import { environment } from '../runtime/environment.js'

export function setTimeout(ms: number): Promise<void> {
  return environment.scheduler.sleep(ms)
}

/** A turn of the event loop takes a millisecond, so that a loop which only yields cannot stop virtual time. */
export function setImmediate(): Promise<void> {
  return environment.scheduler.sleep(1)
}
