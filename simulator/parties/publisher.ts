// A hub that publishes as a good client does: one envelope at a time, sent again unchanged until it is answered.

import { type Client, createEnvelope, type Envelope, Refusal } from '../../src/index.js'
import { destinations } from '../model/flow.js'
import type { Message } from '../model/history.js'
import { fileFor, KEY_MARK, PART_BYTES, payloadFor } from '../model/payload.js'
import { mayBeIn, type Policy } from '../model/policy.js'
import { type Flow, roleOf } from '../plan.js'
import type { World } from '../world.js'
import { Hub } from './hub.js'
import { LONG_TTL_MS, LOOSEST } from './settings.js'

/** The refusals that sending again would not mend. */
const FINAL =
  /^(clearance-exceeded|(residency|model-class)-violation|not-a-reader|no-route|expired|erased|id-conflict)$/

/** They are few, so that envelopes often wait behind their key. */
const KEYS = [...[1, 1, 1, 2, 2].map((number) => KEY_MARK + number), undefined]

/** The digest if it was accepted, and otherwise the reason. */
type Outcome = { digest: string; code?: undefined } | { digest?: undefined; code: string }

export class Publisher extends Hub {
  readonly #client: Client
  #queue: Promise<unknown> = Promise.resolve()

  constructor(
    world: World,
    readonly flow: Flow,
  ) {
    super(world, flow.publisher)
    this.#client = this.newClient(flow.signs ? { key: world.keys.pem(this.id) } : undefined)
  }

  /** A probe has the loosest policy and a long ttl, so nothing may keep it from anyone. */
  publish(isProbe = false): Promise<Message> {
    const published = this.#queue.then(() => this.run(() => this.#publishNext(isProbe)))
    this.#queue = published
    return published
  }

  /** Asks until the gateway says yes or no. Returns whether it said yes. */
  erase(digest: string): Promise<boolean> {
    return this.run(async () => {
      for (; ; await this.world.sleep(1500)) {
        const failure = await this.#client.erase(digest).then(() => undefined, codeOf)
        if (failure === undefined || failure === 'not-found') return failure === undefined
      }
    })
  }

  async #publishNext(isProbe: boolean): Promise<Message> {
    const { history, random, plan } = this.world
    const readers = this.flow.hubs.filter((hub) => roleOf(hub) === 'reader')
    const seals = !isProbe && plan.traits.has('sealing') && readers.length > 0 && random.chance(0.5)
    const message = this.#compose(isProbe, seals)
    this.choosePeople(message)
    message.isFile = !seals && plan.traits.has('files') && random.chance(0.4)
    const send =
      seals || message.isFile || this.flow.signs ? await this.#asEnvelope(message, seals) : this.#asPayload(message)
    history.tell(`${this.id} publishes envelope ${message.number}${seals ? ', sealed' : ''}: ${describe(message)}`)
    let outcome = await send()
    for (; outcome.code !== undefined && !FINAL.test(outcome.code); outcome = await send()) {
      history.detail(`envelope ${message.number} is not accepted yet: ${outcome.code}`)
      await this.world.sleep(random.between(200, 3000))
    }
    history.detail(`envelope ${message.number} is ${outcome.digest ? `accepted as ${outcome.digest}` : outcome.code}`)
    if (!outcome.digest) return message
    message.acceptedAt = history.now()
    history.name(message, outcome.digest)
    history.accept(message.number)
    if (random.chance(0.15)) await this.#repeat(message, send)
    return message
  }

  async #repeat(message: Message, send: () => Promise<Outcome>): Promise<void> {
    const { history } = this.world
    const { digest = message.digest } = await send()
    if (digest !== message.digest && !history.losses.some(({ gateway }) => gateway === this.gateway))
      history.violate(2, `${this.gateway} made a second envelope from a repeat of envelope ${message.number}`)
  }

  #compose(isProbe: boolean, seals: boolean): Message {
    const { history, random, plan, readerOf } = this.world
    const { flow } = this
    const policy = !isProbe && plan.traits.has('tight-policies') && random.chance(0.5) ? this.#tightPolicy() : LOOSEST
    // A reader whose key lies outside the residency cannot be sealed for.
    if (seals) Object.assign(policy === LOOSEST ? {} : policy, { residency: 'any' })
    const hubs = flow.hubs.filter((hub) => !seals || roleOf(hub) === 'reader')
    const { due, barred } = destinations({ ...flow, hubs }, policy, readerOf)
    const isShort = !isProbe && plan.traits.has('short-ttl') && random.chance(0.4)
    const hasKeys = plan.pool || plan.webhooks.concurrency
    const hasPoison = !isProbe && (plan.pool || plan.webhooks.maxAttempts)
    return history.add({
      kind: 'event',
      flow,
      publisher: this.id,
      topic: random.pick(flow.topics),
      policy,
      due: [this.gateway, ...due],
      barred,
      ttlMs: isShort ? 1000 * random.between(3, 60) : LONG_TTL_MS,
      isSigned: flow.signs,
      key: hasKeys ? random.pick(KEYS) : undefined,
      isPoison: hasPoison ? random.chance(0.08) : false,
    })
  }

  #tightPolicy(): Policy {
    const { random, readerOf } = this.world
    const policy: Policy = {
      classification: random.pick(['public', 'internal', 'confidential', 'restricted']),
      residency: random.pick(['any', 'EU', 'DE', 'US']),
      model_class: random.pick(['none', 'local-only', 'frontier-ok', 'frontier-ok']),
    }
    return mayBeIn(policy, readerOf(this.gateway)) ? policy : { ...policy, residency: 'any' }
  }

  /** Through the library. A sealed envelope shows its number in an attribute, since no gateway can read its payload. */
  async #asEnvelope(message: Message, seals: boolean): Promise<() => Promise<Outcome>> {
    const { number, topic, policy, ttlMs, key } = message
    const attributes = key ? { partitionkey: key } : undefined
    message.id = `envelope-${number}`
    const sovereignty = { ...policy, ttl_seconds: ttlMs / 1000 }
    const draft = { topic, meta: { message_id: message.id }, sovereignty, dataSubject: this.idsOf(message) }
    const secret = seals && this.world.history.add({ ...message, kind: 'secret', due: [], barred: [] })
    const unsigned: Envelope = secret
      ? await this.#client.seal({
          ...draft,
          payload: payloadFor(secret.number),
          attributes: { ...attributes, mark: payloadFor(number) },
          sealFor: this.flow.hubs.filter((hub) => roleOf(hub) === 'reader'),
        })
      : createEnvelope({ ...draft, attributes, payload: message.isFile ? undefined : payloadFor(number) })
    const asFile = message.isFile ? { payload: fileFor(number), name: payloadFor(number), partSize: PART_BYTES } : {}
    const salt = this.flow.signs ? btoa(crypto.randomUUID().slice(0, 16)) : undefined
    return () =>
      this.#client.publish({ salt, ...unsigned }, asFile).then(
        ({ digest }) => ({ digest }),
        (error: unknown) => ({ code: codeOf(error) }),
      )
  }

  /** As one plain POST, with the policy in the query or in headers, and with either way to name a repeat. */
  #asPayload(message: Message): () => Promise<Outcome> {
    const { random, plan } = this.world
    const { number, topic, policy, ttlMs, key } = message
    const inHeaders = plan.traits.has('policy-headers') && random.chance(0.5)
    const isCloudEvent = plan.traits.has('cloudevents') && random.chance(0.5)
    message.id = isCloudEvent ? undefined : `envelope-${number}`
    const query = new URLSearchParams({ ...(!inHeaders && policy), ttl_seconds: String(ttlMs / 1000) })
    const headers = {
      'content-type': 'text/plain',
      ...this.headerFor(message),
      ...(isCloudEvent
        ? { 'ce-specversion': '1.0', 'ce-type': topic, 'ce-source': `/${this.id}`, 'ce-id': String(number) }
        : { 'idempotency-key': message.id }),
      ...(key && (isCloudEvent ? { 'ce-partitionkey': key } : { 'stampgate-attribute': `partitionkey=${key}` })),
      ...(inHeaders && {
        'stampgate-classification': policy.classification,
        'stampgate-residency': policy.residency,
        'stampgate-model-class': policy.model_class,
      }),
    }
    return async () => {
      const response = await this.request('POST', `/v1/publish/${topic}?${query}`, headers, payloadFor(number))
      const answer = await response?.json()
      const result = answer?.results?.[0] ?? answer
      return response?.ok ? { digest: result.digest } : { code: result?.code ?? 'unanswered' }
    }
  }
}

export function codeOf(error: unknown): string {
  if (error instanceof Refusal) return error.code
  throw error
}

function describe({ topic, policy, ttlMs, key, isPoison, isFile }: Message): string {
  const notes = [
    ttlMs < LONG_TTL_MS && `ttl ${ttlMs / 1000} s`,
    key && `key ${key}`,
    isPoison && 'poison',
    isFile && 'a file',
  ]
  return [topic, ...Object.values(policy), ...notes.filter(Boolean)].join(', ')
}
