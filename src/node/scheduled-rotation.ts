// `rotate_every`: a running gateway rotates its own key, as `stampgate key rotate` would.
import type { Clock } from '../base/clock.js'
import { Refusal, reasonOf } from '../base/refusal.js'
import { isoTime } from '../base/time.js'
import type { Card } from '../chain/cards.js'
import type { Setup } from '../config/setup.js'
import type { Log } from '../gateway/log.js'
import type { Status } from '../gateway/operations/status.js'
import { ConfigChange } from './config-change.js'
import type { Folder } from './folder.js'
import { rotateKey } from './key-rotation.js'
import { cannotSign } from './root.js'

/** A new key is announced this long before it takes over, or half a period before if that is shorter. */
const NOTICE_MS = 86_400_000
const CHECK_EVERY_MS = 600_000

export interface RotationOptions {
  folder: Folder
  clock: Clock
  log: Log
  setup(): Setup
  /** Resolves once the clock can be trusted. */
  now(): Promise<number>
  status(): Promise<Pick<Status, 'postdated_to'>>
  reload(): Promise<void>
}

export class ScheduledRotation {
  /** Why the last attempt failed, if it did. */
  problem?: Refusal
  #cancel?: () => void
  #running?: Promise<void>
  #isStopped = false

  constructor(private readonly options: RotationOptions) {}

  /** Rotates the key if that is due, and schedules the next check. Call this at the start, and after each reload. */
  check(): void {
    const { clock, setup } = this.options
    this.#cancel?.()
    if (this.#isStopped || this.#running) return
    const dueIn = this.#dueAt(setup()) - clock.now()
    if (dueIn > 0) this.problem = undefined
    if (dueIn === Number.POSITIVE_INFINITY) return
    if (dueIn > 0) this.#checkIn(Math.min(dueIn, CHECK_EVERY_MS))
    else
      this.#running = this.#rotate().finally(() => {
        this.#running = undefined
        this.#checkIn(CHECK_EVERY_MS)
      })
  }

  stop(): void {
    this.#isStopped = true
    this.#cancel?.()
  }

  #checkIn(ms: number): void {
    if (!this.#isStopped) this.#cancel = this.options.clock.after(ms, () => this.check())
  }

  #dueAt(setup: Setup): number {
    const { id, trust, config } = setup
    const newest = Math.max(...trust.keys(id).map(({ notBefore }) => notBefore))
    return config.rotate_every ? newest + config.rotate_every * 1000 - noticeOf(setup) : Number.POSITIVE_INFINITY
  }

  async #rotate(): Promise<void> {
    const { folder, log, now, status, reload } = this.options
    try {
      const time = await now()
      const postdatedTo = (await status()).postdated_to
      const change = new ConfigChange(folder)
      const setup = change.preview()
      // An earlier attempt may have written the folder, and then failed to load it.
      if (this.#dueAt(setup) <= time) {
        const at = time + noticeOf(setup)
        const { keyId } = await rotateKey(change, setup.trust.card(setup.id) as Card, at, { postdatedTo })
        if (!(await change.sign())) throw cannotSign('The root is neither in secrets/ nor behind root_command.')
        if (this.#isStopped) return
        await change.apply()
        log('info', 'key-rotated', { key_id: keyId, from: isoTime(at) })
      }
      await reload()
      this.problem = undefined
    } catch (error) {
      if (this.#isStopped) return
      const message = `The key is due for rotation, and stays in use because that failed. ${reasonOf(error)}`
      if (message !== this.problem?.message) log('error', 'rotation-failed', { error: reasonOf(error) })
      this.problem = new Refusal('rotation-failed', message)
    }
  }
}

function noticeOf({ config }: Setup): number {
  return Math.min(NOTICE_MS, (config.rotate_every ?? NOTICE_MS) * 500)
}
