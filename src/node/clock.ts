import { uptime } from 'node:os'
import { type Clock, systemClock } from '../base/clock.js'

/** The process's monotonic clock stands still while the machine sleeps. The machine's uptime does not. */
export function machineClock(): Clock {
  const sleptAt = (): number => uptime() * 1000 - performance.now()
  const start = sleptAt()
  let [slept, offset] = [0, Date.now() - performance.now()]
  return {
    ...systemClock,
    elapsed() {
      const running = performance.now()
      // Reading the uptime is slow, so it is read only when the wall clock and the monotonic clock have drifted apart.
      if (Math.abs(Date.now() - running - offset) > 1000) {
        offset = Date.now() - running
        slept = Math.max(slept, sleptAt() - start)
      }
      return running + slept
    },
  }
}
