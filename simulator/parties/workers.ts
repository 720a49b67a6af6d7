// The workers of a queue. Each is a process of its own, and all the workers of one queue keep their copies in one place.
import type { Job, SubjectNotice } from '../../src/index.js'
import { numberOf } from '../model/payload.js'
import { consumerOf } from '../model/queue.js'
import type { Habit, QueuePlan } from '../pools.js'
import type { World } from '../world.js'
import { codeOf } from './publisher.js'
import { Recipient } from './recipients.js'

interface Pulled {
  messages: { lease: string; envelope: { payload: string } }[]
  erasures: ({ lease: string } & ({ digest: string } | SubjectNotice))[]
}

const WAIT_SECONDS = 20

export abstract class Worker extends Recipient {
  constructor(
    world: World,
    protected readonly queue: QueuePlan,
  ) {
    super(world, queue.hub, consumerOf(queue))
  }

  deleteQueue(): Promise<unknown> {
    return this.run(() => this.request('DELETE', `/v1/queues/${this.queue.name}`)).catch(() => undefined)
  }

  /** What goes wrong with this attempt, if anything does. */
  protected mishapWith(number?: number): Habit | undefined {
    const { random, isCalm, history } = this.world
    const { habits } = this.queue
    if (history.envelopes[number ?? -1]?.isPoison) return isCalm ? 'retry' : random.pick(['retry', 'retry', 'crash'])
    return !isCalm && random.chance(0.35) ? random.pick(habits) : undefined
  }

  /** A supervisor starts it again. */
  protected crash(): void {
    const { scheduler, random } = this.world
    this.world.inject('worker-crash', `a worker of ${this.consumer} crashes`)
    this.process.kill()
    scheduler.after(random.between(100, 5000), () => this.start(), scheduler.director)
  }
}

/** Uses plain HTTP, as a worker in any language would. It works on all the envelopes of one pull at the same time. */
export class HttpWorker extends Worker {
  protected begin(): void {
    void this.#work()
  }

  async #work(): Promise<void> {
    const { name, topics = ['>'], maxAttempts, leaseMs } = this.queue
    const terms = `topics=${topics}&max_attempts=${maxAttempts}&lease=${leaseMs / 1000}&wait=${WAIT_SECONDS}`
    for (;;) {
      const path = `/v1/queues/${name}/pull?${terms}&max=${this.world.random.pick([1, 1, 2, 10])}`
      const response = await this.request('POST', path, {}, undefined, 1000 * (WAIT_SECONDS + 10))
      const { messages = [], erasures = [] }: Partial<Pulled> = response?.ok ? await response.json() : {}
      await Promise.all([
        ...messages.map(({ lease, envelope }) =>
          this.#handle(lease, numberOf(Buffer.from(envelope.payload, 'base64'))),
        ),
        ...erasures.map((notice) => this.#erase(notice)),
      ])
      if (messages.length + erasures.length === 0) await this.world.sleep(response?.ok ? 10 : 1500)
    }
  }

  async #handle(lease: string, number: number): Promise<void> {
    const { world, queue } = this
    const mishap = this.mishapWith(number)
    await world.sleep(world.random.between(1, 100))
    await this.takeTime()
    if (mishap === 'crash') return this.crash()
    if (mishap === 'retry' || mishap === 'park') return this.#answer(mishap, lease)
    for (let rounds = mishap === 'slow' ? 3 : 0; rounds > 0; rounds--) {
      await world.sleep(queue.leaseMs / 2)
      await this.#answer('extend', lease)
    }
    if (mishap === 'stall') {
      world.inject('worker-stall', `a worker of ${this.consumer} stalls on envelope ${number}`)
      await world.sleep(queue.leaseMs + world.random.between(0, 4000))
      const late = world.random.pick(['ack', 'ack', 'retry', 'park', 'extend'])
      if (late !== 'ack') return this.#answer(late, lease)
    }
    this.store(number)
    if (mishap === 'crash-when-done') return this.crash()
    await this.#answer('ack', lease)
  }

  async #erase(notice: Pulled['erasures'][number]): Promise<void> {
    const { lease } = notice
    const mishap = this.mishapWith()
    await this.world.sleep(mishap === 'stall' ? this.queue.leaseMs + 1000 : 1)
    if (mishap === 'crash') return this.crash()
    if (mishap === 'retry') return this.#answer('retry', lease)
    if ('digest' in notice) this.eraseCopy(notice.digest)
    else this.erasePerson(notice)
    await this.#answer('ack', lease)
  }

  /** Tries until the gateway has the answer, or says that the queue is gone. */
  async #answer(type: string, lease: string): Promise<void> {
    const [path, body] = [`/v1/queues/${this.queue.name}/${type}`, JSON.stringify({ leases: [lease] })]
    for (; ; await this.world.sleep(1500)) {
      const response = await this.request('POST', path, { 'content-type': 'application/json' }, body)
      if (response?.ok || response?.status === 404) return
    }
  }
}

/** Uses `client.work`, which verifies each envelope and extends its leases. */
export class LibraryWorker extends Worker {
  protected begin(): void {
    void this.#work()
  }

  async #work(): Promise<void> {
    const { name, topics, maxAttempts, leaseMs } = this.queue
    const options = {
      topics,
      maxAttempts,
      lease: leaseMs / 1000,
      concurrency: this.world.random.pick([1, 3]),
      onErased: ({ digest }: { digest: string }) => this.eraseCopy(digest),
      onErasedSubject: (notice: SubjectNotice) => this.erasePerson(notice),
    }
    for (; ; await this.world.sleep(1000)) {
      const code = await this.newClient()
        .work(name, (job) => this.#handle(job), options)
        .closed.catch(codeOf)
      this.world.history.detail(`a worker of ${this.consumer} ends: ${code}`)
    }
  }

  async #handle({ payload }: Job): Promise<void> {
    const number = numberOf(payload)
    const mishap = this.mishapWith(number)
    await this.world.sleep(mishap === 'slow' || mishap === 'stall' ? 1.5 * this.queue.leaseMs : 1)
    await this.takeTime()
    if (mishap === 'crash') return this.crash()
    if (mishap === 'retry' || mishap === 'park') throw new Error('The handler fails.')
    this.store(number)
    if (mishap === 'crash-when-done') this.crash()
  }
}
