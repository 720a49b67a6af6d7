// Virtual time for a test's own process: `Date`, `setTimeout`, `setInterval` and the promised `setTimeout`.
//
// It stands still while any code runs or any I/O is under way. It moves only when the test is waiting and nothing but a
// timer can end that wait. So a slow machine cannot make a deadline pass, and a long wait costs little. The helpers also
// add a millisecond before and after each request and each command, so that a test's steps have distinct times.
import { syncBuiltinESMExports } from 'node:module'
import promised from 'node:timers/promises'
import { vi } from 'vitest'

const real = { now: Date.now, setTimeout, setInterval, clearTimeout, sleep: promised.setTimeout }

/**
 * The most that time moves before the event loop is checked again. A little work cannot be seen from here, such as
 * zlib's, and it must not be overtaken by a timeout of several seconds.
 */
const LONGEST_STEP_MS = 50

/** Present while time is virtual. */
let virtual: { now: number; elapsed: number } | undefined
/** Keeps `elapsed` continuous when time becomes real. */
let elapsedOffset = 0
let jobsInThreads = 0
let realTimersFired = 0
const timers = new Set<Timer>()

export const isVirtual = () => virtual !== undefined
export const elapsed = () => virtual?.elapsed ?? performance.now() + elapsedOffset

/** Has the methods of Node's `Timeout`. It goes on in real time if it outlives virtual time. */
class Timer {
  dueAt = 0
  #handle?: NodeJS.Timeout

  constructor(
    private readonly step: () => void,
    private readonly ms: number,
    private readonly repeats: boolean,
  ) {
    this.refresh()
  }

  refresh(ms = this.ms) {
    this.close()
    this.dueAt = elapsed() + Math.ceil(ms)
    if (virtual) timers.add(this)
    else this.#handle = real.setTimeout(() => this.fire(), ms)
    return this
  }

  close() {
    timers.delete(this)
    real.clearTimeout(this.#handle)
  }

  fire() {
    if (this.repeats) this.refresh()
    else this.close()
    this.step()
  }

  // Vitest ends its workers whether or not they have timers.
  ref = () => this
  unref = () => this
  hasRef = () => true
}

function starting(start: typeof setTimeout, repeats: boolean) {
  return (step: (...args: unknown[]) => void, ms = 0, ...args: unknown[]) => {
    if (!virtual) return start(step, ms, ...args)
    if (ms > 0) return new Timer(() => step(...args), ms, repeats)
    // A timer with no delay waits for the event loop and not for time, so it stays real.
    return start(() => {
      realTimersFired++
      step(...args)
    })
  }
}

const clear = (timer?: Timer | NodeJS.Timeout) => (timer instanceof Timer ? timer.close() : real.clearTimeout(timer))

Date.now = () => virtual?.now ?? real.now()
Object.assign(globalThis, {
  Date: new Proxy(Date, {
    construct: (target, args, subclass) => Reflect.construct(target, args.length > 0 ? args : [Date.now()], subclass),
  }),
  setTimeout: starting(real.setTimeout, false),
  setInterval: starting(real.setInterval, true),
  clearTimeout: clear,
  clearInterval: clear,
})
promised.setTimeout = (ms, value, options) => {
  if (!virtual || options?.signal?.aborted) return real.sleep(ms, value, options)
  return new Promise((resolve, reject) => {
    const abort = () => {
      clear(timer)
      real.sleep(ms, value, options).catch(reject)
    }
    const timer = setTimeout(() => {
      options?.signal?.removeEventListener('abort', abort)
      resolve(value)
    }, ms)
    options?.signal?.addEventListener('abort', abort, { once: true })
  })
}
syncBuiltinESMExports()

/** Time stands still during each call of these methods, which work in another thread. */
export function holdTimeDuring(prototype: object, ...methods: string[]): void {
  for (const name of methods) {
    const method = prototype[name]
    prototype[name] = function (...args: unknown[]) {
      const job = method.apply(this, args)
      const done = () => jobsInThreads--
      jobsInThreads++
      job.then(done, done)
      return job
    }
  }
}

holdTimeDuring(SubtleCrypto.prototype, 'importKey', 'exportKey', 'generateKey', 'deriveBits', 'sign', 'verify')

const eventsHandled = () => performance.nodeTiming.uvMetricsInfo.events + realTimersFired

/**
 * Lets the event loop turn, and says whether it found nothing to do. Bytes written to a loopback socket are an event at the
 * next turn, so this is false while a request or an answer is on its way.
 */
async function turnFindsNoWork(): Promise<boolean> {
  const [idleTime, events] = [performance.nodeTiming.idleTime, eventsHandled()]
  await vi.dynamicImportSettled()
  return (
    performance.nodeTiming.idleTime > idleTime &&
    eventsHandled() === events &&
    jobsInThreads === 0 &&
    !process.getActiveResourcesInfo().some((name) => /^(FSReq|CloseReq|FileHandleCloseReq|GetAddrInfo)/.test(name))
  )
}

async function moveWhileIdle(time: NonNullable<typeof virtual>): Promise<void> {
  while (virtual === time) {
    if (!(await turnFindsNoWork()) || virtual !== time) continue
    let until = time.elapsed + LONGEST_STEP_MS
    for (const { dueAt } of timers) until = Math.min(until, dueAt)
    advance(until - time.elapsed)
  }
}

/** Moves virtual time, and fires the timers that fall due. On real time it does nothing. */
export function advance(ms: number): void {
  if (!virtual) return
  virtual.now += ms
  virtual.elapsed += ms
  for (const timer of [...timers]) if (timers.has(timer) && timer.dueAt <= elapsed()) timer.fire()
}

/** Starts virtual time at the present moment. Returns how to end it. */
export function startVirtualTime(): () => void {
  virtual = { now: real.now(), elapsed: Math.ceil(elapsed()) }
  void moveWhileIdle(virtual)
  return endVirtualTime
}

function endVirtualTime(): void {
  if (!virtual) return
  elapsedOffset = virtual.elapsed - performance.now()
  virtual = undefined
  for (const timer of [...timers]) timer.refresh(timer.dueAt - elapsed())
}

/**
 * Puts the rest of the test on the system's time. Another process has that time, and its work cannot be seen from here,
 * so the helpers that start one call this. It blocks until the system's time has caught up, so that time never goes back.
 */
export function useRealTime(): void {
  if (virtual) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, Math.max(virtual.now - real.now(), 0))
  endVirtualTime()
}
