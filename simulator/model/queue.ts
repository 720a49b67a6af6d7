// A work queue as seen on the wire: the leases that its gateway has sent, and the answers that have reached the gateway.
import { settledBy } from './excuses.js'
import { gatewayOf } from './flow.js'
import { FOREVER, type History, type Message } from './history.js'

/** What the workers of a queue ask for in each pull. */
export interface QueueTerms {
  hub: string
  name: string
  /** Absent if it takes every topic. */
  topics?: string[]
  maxAttempts: number
  leaseMs: number
}

export interface Lease {
  id: string
  message: Message
  digest: string
  /** The gateway granted it at some time between these two. */
  grantedFrom: number
  sentAt: number
}

export interface Answer {
  lease: string
  type: string
  arrivedAt: number
  /** When the gateway said that the answer had counted. */
  doneAt?: number
}

/** A running gateway sends a lease within this time of granting it. */
export const SENDING_MS = 500

/** A pull that the network has repeated may still be waiting this much later. No worker gets what it leases. */
const STRAY_PULL_MS = 25_000

/** After a fault has ended, replicas see each other again within this time. */
const MEETING_MS = 2000

export class Queue {
  /** Names the queue's own copies of envelopes in the history. */
  readonly consumer: string
  readonly gateway: string
  /** In the order in which they were sent. */
  readonly leases: Lease[] = []
  readonly answers: Answer[] = []
  /** When each request to delete it reached the gateway. */
  readonly deletions: number[] = []

  constructor(
    private readonly history: History,
    readonly terms: QueueTerms,
    /** How much the clocks of its gateway's replicas differ. */
    private readonly replicaSkewMs: number,
  ) {
    this.consumer = consumerOf(terms)
    this.gateway = gatewayOf(terms.hub)
  }

  isFor({ due, topic }: Message): boolean {
    return due.includes(this.terms.hub) && (this.terms.topics?.includes(topic) ?? true)
  }

  leasesOf(message: Message): Lease[] {
    return this.leases.filter((lease) => lease.message === message)
  }

  answersTo({ id }: Lease, ...types: string[]): Answer[] {
    return this.answers.filter(({ lease, type }) => lease === id && types.includes(type))
  }

  /** Until when a lease was certainly live. A replica that cannot see the others goes back to its own clock. */
  liveUntil(lease: Lease): number {
    const { history, terms } = this
    const { message, grantedFrom } = lease
    const extensions = this.answersTo(lease, 'extend').filter(({ doneAt }) => doneAt !== undefined)
    const deadline = Math.max(grantedFrom, ...extensions.map(({ arrivedAt }) => arrivedAt)) + terms.leaseMs
    const mayBeAlone =
      history.episodesOf(['down', 'frozen', 'store'], [this.gateway], grantedFrom - MEETING_MS, deadline).length > 0
    return Math.min(
      deadline - (mayBeAlone ? this.replicaSkewMs : 0),
      ...this.answersTo(lease, 'ack', 'retry', 'park').map(({ arrivedAt }) => arrivedAt),
      ...message.erasures.map(({ askedAt }) => askedAt),
      message.madeAt + message.ttlMs - history.skewMs,
      message.discardedFor.has(terms.hub) ? 0 : FOREVER,
      ...history.episodesOf(['clock'], [this.gateway], grantedFrom).map(({ from }) => from),
    )
  }

  /** Whether the queue may have been deleted between two times, or its gateway may have lost what it knew of it. */
  mayHaveForgotten(from: number, until = FOREVER): boolean {
    const { history, gateway } = this
    const losses = history.losses.filter((loss) => loss.gateway === gateway && !loss.isHarmless)
    return [...this.deletions, ...losses.map(({ at }) => at)].some(
      (at) => at <= until && settledBy(history, gateway, at) >= from,
    )
  }

  /** Whether an envelope may have been queued anew between two times. That resets its attempts and its place. */
  mayHaveRequeued(message: Message, from: number, until: number): boolean {
    return this.mayHaveForgotten(from, until) || mayHaveRedriven(this.history, message, this.terms.hub, from, until)
  }

  /** A lease that never left the gateway uses up an attempt too. */
  mayHaveParked(message: Message): boolean {
    const leases = this.leasesOf(message)
    const upsets = this.history.episodesOf(
      ['down', 'frozen', 'store', 'network'],
      [this.gateway],
      message.madeAt - STRAY_PULL_MS,
    )
    return (
      upsets.length > 0 ||
      leases.length >= this.terms.maxAttempts ||
      leases.some((lease) => this.answersTo(lease, 'park').length > 0)
    )
  }

  /**
   * Whether a worker may rightly still have its copy of an erased envelope. A deleted queue is told nothing. And a
   * gateway cannot know of a worker that stores an envelope after its lease has ended, unless that worker answers.
   */
  mayKeepCopy(message: Message): boolean {
    const { history, gateway, consumer } = this
    const leases = this.leasesOf(message)
    const [toldAt, heldAt = 0] = [message.toldAt.get(consumer), message.heldAt.get(consumer)]
    const lastGrant = Math.max(...leases.map(({ grantedFrom }) => grantedFrom))
    if (toldAt === undefined) return this.deletions.some((at) => settledBy(history, gateway, at) >= lastGrant)
    return leases.some(
      (lease) =>
        lease.sentAt <= heldAt &&
        (this.mayHaveForgotten(lease.grantedFrom) ||
          (lease.grantedFrom + this.terms.leaseMs < heldAt &&
            !this.answersTo(lease, 'ack', 'retry', 'park').some(({ doneAt }) => doneAt !== undefined))),
    )
  }
}

export function consumerOf({ hub, name }: QueueTerms): string {
  return `${hub}/${name}`
}

export function mayHaveRedriven(history: History, message: Message, hub: string, from: number, until: number): boolean {
  return (
    history.episodesOf(['redrive'], [gatewayOf(hub)], from, until).length > 0 ||
    message.redrives.some((each) => each.peer === hub && each.from <= until && each.until >= from)
  )
}
