// What really happened in a simulated run, as seen from outside the gateways. Times are milliseconds since its start.

import { Book, type Planned } from './book.js'
import { pathTo, type Way } from './flow.js'
import type { PersonErasure } from './people.js'
import type { Queue } from './queue.js'
import type { StreamRun } from './stream.js'

export const FOREVER = Number.POSITIVE_INFINITY

/** One envelope. Its payload holds its number, so it can be recognised on any wire and in any file. */
export interface Message extends Planned {
  number: number
  /** A `secret` is the plaintext of a sealed event, which only its readers may ever see. */
  kind: 'event' | 'request' | 'reply' | 'secret'
  flow: Way
  ttlMs: number
  madeAt: number
  acceptedAt?: number
  /** The gateway's answer to the publisher. */
  digest?: string
  /** Absent where the gateway chooses it. */
  id?: string
  /** Whether the publisher signs it, so that every attempt to publish it is the same envelope. */
  isSigned: boolean
  /** Whether its own gateway changed it before signing, so that its readers should refuse it. */
  isForged?: boolean
  isFile?: boolean
  /** Its partition key. */
  key?: string
  /** Its data subjects. */
  people: string[]
  /** Workers, and webhooks with a limit of attempts, fail on it until their code is fixed near the end of the run. */
  isPoison?: boolean
  /** Each time that a webhook failed on it because it was poison. */
  failures: { hub: string; askedAt: number; at: number }[]
  /** The redrives of this envelope alone that may have found it parked. */
  redrives: { peer: string; from: number; until: number }[]
  crossings: Crossing[]
  /** The times that a hub was sent a file's envelope or its bytes, because it had asked for them. */
  downloads: Crossing[]
  /** When each consumer that still has a copy last stored it. A notice of erasure removes the copy. */
  heldAt: Map<string, number>
  /** When each consumer was last told to erase it. */
  toldAt: Map<string, number>
  /** Only those that someone with the right has asked for. */
  erasures: Erasure[]
  /** Erasure requests that have reached one gateway from another. */
  requests: { from: string; to: string; at: number }[]
  /** When each gateway first said that it had erased it, in an answer or a signed confirmation. */
  erasedAt: Map<string, number>
  /** The peers for which an operator has tried to discard it. */
  discardedFor: Set<string>
  /** The gateways at which a dishonest hub has published a copy of it. */
  copiedAt: Set<string>
  /** For a request: the services that ran it, once for each run. */
  runs: string[]
  /** For a request whose service streams its reply. */
  stream?: StreamRun
}

/** The payload on a wire. A packet that is lost never arrives, and one that is repeated arrives twice. */
export interface Crossing {
  from: string
  to: string
  sentAt: number
  arrivals: number[]
}

export interface Erasure {
  /** Its publisher, or else the operator of that gateway. */
  isByPublisher: boolean
  gateway: string
  askedAt: number
  /** When the gateway answered that it had done it. */
  doneAt?: number
  /** Present if the request is to erase this person. It may cover the envelope, and need not. */
  person?: string
}

/** A stretch of time in which something was out of the ordinary at a gateway or a hub. */
export interface Episode {
  kind: 'down' | 'frozen' | 'store' | 'clock' | 'network' | 'failing' | 'restriction' | 'revocation' | 'redrive'
  /** Absent if it affects everyone. */
  party?: string
  from: number
  until: number
  /** For a restriction: what the settings kept from which peer, and when they were certainly in force. */
  bars?: { peer: string; dropsRoute: boolean; applies(message: Message): boolean; from: number; until: number }
}

/** A gateway went back to the state that it had at `since`. */
export interface Loss {
  gateway: string
  since: number
  at: number
  /** The files beside data/ went too, the journal of erasures among them. */
  withJournal: boolean
  /** Nothing at the gateway shows it, so it can learn of the loss only from a partner. */
  isHidden: boolean
  /** The gateway or one of its witnesses has logged a loss since. */
  isNoticed?: true
  /** A backup of a stopped gateway was restored before the gateway ran again. */
  isHarmless: boolean
}

export interface Violation {
  /** Its number in the docs. */
  promise: 1 | 2 | 3 | 4 | 5 | 6 | 7
  text: string
}

export class History extends Book<Message> {
  /** What each consumer has stored, by first arrival. A consumer is a queue, named HUB/QUEUE, or else its hub. */
  readonly stored = new Map<string, Set<number>>()
  readonly queues: Queue[] = []
  readonly episodes: Episode[] = []
  readonly losses: Loss[] = []
  readonly personErasures: PersonErasure[] = []
  /** By the id of a request to erase a person: the envelopes that it certainly covers. */
  readonly coveredBy = new Map<string, Message[]>()
  /** Each party that has had a request to erase a person, followed by that person. */
  readonly toldOfPeople = new Set<string>()
  /** Each time that a gateway sent a person's id to another. */
  readonly idsSent: { from: string; to: string; person: string; at: number }[] = []
  /** By a restored gateway followed by its partner: when it last had that partner's whole answer. */
  readonly recoveredAt = new Map<string, number>()
  /** Each gateway that any partner has asked to erase a digest, followed by that digest. */
  readonly askedToErase = new Set<string>()
  readonly violations: Violation[] = []
  /** For people. A detail is printed only if it is about an envelope that a violation names. */
  readonly story: { at: number; text: string; isDetail: boolean }[] = []
  /** Whether a gateway has done something for which an audit may blame it. */
  hasDishonestGateway = false
  readonly #unnamed: { digest: string; note(message: Message): void }[] = []

  constructor(
    readonly now: () => number,
    /** The most that two clocks differ by, outside a `clock` episode. */
    readonly skewMs: number,
  ) {
    super([])
  }

  add(fields: Planned & Pick<Message, 'kind' | 'flow' | 'ttlMs' | 'isSigned' | 'key' | 'isPoison'>): Message {
    const message: Message = {
      ...fields,
      number: this.envelopes.length,
      madeAt: this.now(),
      people: [],
      failures: [],
      redrives: [],
      crossings: [],
      downloads: [],
      heldAt: new Map(),
      toldAt: new Map(),
      erasures: [],
      requests: [],
      erasedAt: new Map(),
      discardedFor: new Set(),
      copiedAt: new Set(),
      runs: [],
    }
    this.envelopes.push(message)
    return message
  }

  /** The events that a gateway has accepted. */
  get events(): Message[] {
    return this.envelopes.filter(({ acceptedAt }) => acceptedAt !== undefined)
  }

  store(hub: string, consumer: string, number: number): void {
    this.arrive(hub, number)
    this.stored.set(consumer, (this.stored.get(consumer) ?? new Set<number>()).add(number))
    this.envelopes[number]?.heldAt.set(consumer, this.now())
    this.detail(`${consumer} stores envelope ${number}`)
  }

  noticeLosses(gateway: string): void {
    for (const loss of this.losses) if (loss.gateway === gateway) loss.isNoticed = true
  }

  /** Runs `note` as soon as the digest is known. The erasure of a person can overtake the answer to the publisher. */
  whenNamed(digest: string, note: (message: Message) => void): void {
    const message = this.withDigest(digest)
    if (message) note(message)
    else this.#unnamed.push({ digest, note })
  }

  name(message: Message, digest: string): void {
    message.digest = digest
    for (const each of this.#unnamed) if (each.digest === digest) each.note(message)
  }

  withDigest(digest: string): Message | undefined {
    return this.envelopes.find((message) => message.digest === digest)
  }

  tell(text: string): void {
    this.story.push({ at: this.now(), text, isDetail: false })
  }

  detail(text: string): void {
    this.story.push({ at: this.now(), text, isDetail: true })
  }

  violate(promise: Violation['promise'], text: string): void {
    if (this.violations.some((each) => each.text === text)) return
    this.violations.push({ promise, text })
    this.tell(`BROKEN: ${text}`)
  }

  /** Runs `work` as an episode. */
  async during(kind: Episode['kind'], party: string | undefined, work: (episode: Episode) => Promise<unknown>) {
    const episode = this.begin(kind, party)
    await work(episode)
    episode.until = this.now()
  }

  begin(kind: Episode['kind'], party?: string): Episode {
    const episode = { kind, party, from: this.now(), until: FOREVER }
    this.episodes.push(episode)
    return episode
  }

  /** The episodes of these kinds that touched any of the parties between two times. */
  episodesOf(kinds: Episode['kind'][], parties: string[], from = 0, until = FOREVER): Episode[] {
    return this.episodes.filter(
      (each) =>
        kinds.includes(each.kind) &&
        (each.party === undefined || parties.includes(each.party)) &&
        each.from <= until &&
        each.until >= from,
    )
  }

  /** When an envelope reached a party from the one before it on its way. */
  arrivalsAt(message: Message, party: string): number[] {
    const sender = pathTo(message.flow, party).at(-2) ?? message.publisher
    return message.crossings.flatMap(({ from, to, arrivals }) => (from === sender && to === party ? arrivals : []))
  }
}
