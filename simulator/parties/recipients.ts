// The hubs that receive: subscribers, webhooks and services. Each notes in the history what it is handed.

import { allOf, chunksOf } from '../../src/base/bytes.js'
import { attributesOf, type Client, type Delivery, derive, type Envelope, type SubjectNotice } from '../../src/index.js'
import { judgeDownload } from '../checks/files.js'
import { FOREVER, type Message } from '../model/history.js'
import { numberOf, payloadFor } from '../model/payload.js'
import { tidied } from '../model/people.js'
import { partsOf, withoutPadding } from '../model/stream.js'
import { roleOf } from '../plan.js'
import { EPOCH, Process } from '../runtime/scheduler.js'
import type { World } from '../world.js'
import { Hub } from './hub.js'
import { tokenOf } from './keys.js'
import { codeOf } from './publisher.js'

const SERVICE_FAILED = 'The service has failed.'

export abstract class Recipient extends Hub {
  constructor(
    world: World,
    id: string,
    /** The name under which the history has its copies. */
    readonly consumer: string = id,
  ) {
    super(world, id)
  }

  /** Also after it has been killed. What it has stored stays. */
  start(): void {
    this.process = new Process(this.id, this.process.clock)
    this.world.network.hosts.set(this.id, () => [this.process])
    this.world.scheduler.after(0, () => this.begin(), this.process)
  }

  protected abstract begin(): void

  protected store(number: number): void {
    const { history } = this.world
    history.store(this.id, this.consumer, number)
    if (history.envelopes[number]?.isFile) void this.#download(history.envelopes[number])
  }

  /** It goes on beside the hub's other work, until the gateway gives the bytes or says that it never will. */
  async #download(message: Message): Promise<void> {
    const client = this.newClient()
    for (; ; await this.world.sleep(5000)) {
      if (!message.digest) continue
      const download = async (digest: string): Promise<Uint8Array> =>
        allOf(chunksOf(await (await client.get(digest)).open()))
      if (judgeDownload(this.world, this.id, message, await download(message.digest).catch(codeOf))) return
    }
  }

  protected eraseCopy(digest: string): void {
    const { history } = this.world
    const toldAt = history.now()
    history.whenNamed(digest, (message) => {
      history.detail(`${this.consumer} is told to erase envelope ${message.number}`)
      const wasHeld = (message.heldAt.get(this.consumer) ?? FOREVER) <= toldAt && message.heldAt.delete(this.consumer)
      if (wasHeld && message.erasures.length === 0)
        history.violate(
          5,
          `${this.consumer} was told to erase envelope ${message.number}, and nobody with the right had asked`,
        )
      message.toldAt.set(this.consumer, Math.max(toldAt, message.toldAt.get(this.consumer) ?? 0))
    })
  }

  protected erasePerson({ data_subject, published_until }: SubjectNotice): void {
    const { history } = this.world
    const person = tidied(data_subject)
    history.tell(`${this.consumer} is told to erase ${person}`)
    history.toldOfPeople.add(`${this.id} ${person}`)
    if (!history.personErasures.some((erasure) => erasure.person === person))
      history.violate(5, `${this.consumer} was told to erase ${person}, and nobody with the right had asked`)
    for (const { erasures, madeAt, heldAt, toldAt } of history.envelopes) {
      const isOlder = EPOCH + madeAt - history.skewMs <= Date.parse(published_until)
      if (isOlder && erasures.some((each) => each.person === person) && heldAt.delete(this.consumer))
        toldAt.set(this.consumer, history.now())
    }
  }

  /** Runs a request, and returns the body of its reply. */
  protected async serve(payload: Uint8Array): Promise<string> {
    const { history } = this.world
    const number = numberOf(payload)
    if (Number.isNaN(number)) history.violate(6, `${this.id} was handed a request with another body than was sent`)
    history.arrive(this.id, number)
    history.envelopes[number]?.runs.push(this.id)
    history.detail(`${this.id} runs the request in envelope ${number}`)
    await this.takeTime()
    return payloadFor(number + 1)
  }

  /** The reply to a request for `stream` or `endless`. In the storm it sometimes breaks off. */
  protected streamFor(payload: Uint8Array, path: string): ReadableStream<Uint8Array> | undefined {
    if (!/\/(stream|endless)$/.test(path)) return undefined
    const { history, random, isCalm } = this.world
    const request = history.envelopes[numberOf(payload)] as Message
    const run = { isComplete: false, hasStopped: false }
    request.stream = run
    const parts = partsOf(request.number)
    const breaksAt = !isCalm && random.chance(0.2) ? random.between(0, parts.length) : -1
    const pull = async (stream: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
      await this.world.sleep(random.pick(parts.length > 20 ? [30] : [0, 30, 100, 1000]))
      if (run.hasStopped) return
      run.hasStopped = parts.length === breaksAt
      if (run.hasStopped) return stream.error(new Error(SERVICE_FAILED))
      const part = parts.shift()
      if (part) return stream.enqueue(Buffer.from(part))
      if (path.endsWith('endless')) return
      Object.assign(run, { isComplete: true, hasStopped: true })
      stream.close()
    }
    const cancel = (): void => {
      run.hasStopped = true
    }
    return new ReadableStream({ pull, cancel }, { highWaterMark: 0 })
  }

  protected takeTime(): Promise<void> {
    const { random, plan, isCalm } = this.world
    return this.world.sleep(plan.traits.has('slow-hubs') && !isCalm ? random.pick([0, 20, 400, 3000]) : 0)
  }
}

/** A named subscription through the library. As a `worker` it answers calls. */
export class Subscriber extends Recipient {
  /** The plain envelopes that it has been handed, for a dishonest one to use. */
  readonly received: { message: Message; envelope: Envelope }[] = []

  protected begin(): void {
    void this.#subscribe()
  }

  /** For a dishonest hub. */
  post(method: string, path: string, body?: object): Promise<Response | undefined> {
    const headers = { 'content-type': 'application/json' }
    return this.run(() => this.request(method, path, headers, body && JSON.stringify(body))).catch(() => undefined)
  }

  async #subscribe(): Promise<void> {
    const { history, keys } = this.world
    const client = this.newClient({ token: tokenOf(this.id), ageKey: keys.ageKeys.get(this.id)?.secret })
    const options = {
      name: 'main',
      onErased: ({ digest }: { digest: string }) => this.eraseCopy(digest),
      onErasedSubject: (notice: SubjectNotice) => this.erasePerson(notice),
      onRefused: ({ code }: { code: string }) => history.tell(`${this.id} skips an envelope as ${code}`),
    }
    for (; ; await this.world.sleep(1000)) {
      try {
        for await (const delivery of client.subscribe(options)) await this.#take(client, delivery)
      } catch (error) {
        history.detail(`the subscription of ${this.id} ends: ${codeOf(error)}`)
      }
    }
  }

  async #take(client: Client, delivery: Delivery): Promise<void> {
    const { request, payload, attributes, sealedFor } = delivery
    if (request) return void this.#answer(delivery, request.path)
    const { history } = this.world
    const number = numberOf(sealedFor ? Buffer.from(attributes.mark ?? '') : payload)
    const [message, envelope] = [history.envelopes[number], delivery.envelope as Envelope]
    if (sealedFor && numberOf(payload) !== number + 1) history.violate(2, `envelope ${number} opens to other content`)
    this.store(number)
    if (message && sealedFor) await this.#checkDerivative(client, message, envelope)
    else if (message && !message.isFile) this.received.push({ message, envelope })
    await this.takeTime()
  }

  async #answer(delivery: Delivery, path: string): Promise<void> {
    const bytes = await new Response(await delivery.open()).arrayBuffer().catch(() => undefined)
    // The request's file has expired, or has been erased.
    if (!bytes) return
    const payload = withoutPadding(new Uint8Array(bytes))
    const whole = await this.serve(payload)
    const body = this.streamFor(payload, path) ?? whole
    await delivery
      .reply({ status: 200, body })
      .catch((error: Error) => error.message === SERVICE_FAILED || codeOf(error))
  }

  /** The library may refuse to seal a derivative. If it does seal one, then only for readers that the publisher named. */
  async #checkDerivative(client: Client, { number, flow }: Message, parent: Envelope): Promise<void> {
    try {
      const sealed = await client.seal(derive(parent, { topic: 'news.derived', payload: 'a score' }))
      const stranger = attributesOf(sealed)
        .sealed_for?.split(',')
        .find((reader) => !flow.hubs.includes(reader))
      if (stranger)
        this.world.history.violate(1, `${this.id} sealed a derivative of envelope ${number} for ${stranger}`)
    } catch (error) {
      codeOf(error)
    }
  }
}

export class Webhook extends Recipient {
  /** The status with which it fails every request for now, if it does. */
  failsWith?: number

  protected begin(): void {
    this.process.served = { fetch: (request) => this.#answer(request) }
  }

  async #answer(request: Request): Promise<Response> {
    if (this.failsWith) return new Response(null, { status: request.method === 'DELETE' ? 503 : this.failsWith })
    const isOfPerson = request.url.includes('/erased-subjects/')
    if (roleOf(this.id) === 'sink' && !isOfPerson) return new Response(null, { status: 204 })
    if (request.method !== 'DELETE') return this.#take(await request.json())
    if (isOfPerson) this.erasePerson(await request.json())
    else this.eraseCopy(request.url.slice(-64))
    return new Response(null, { status: 204 })
  }

  async #take({ payload }: { payload: string }): Promise<Response> {
    const { history, plan } = this.world
    const number = numberOf(Buffer.from(payload, 'base64'))
    const message = history.envelopes[number]
    const askedAt = history.now()
    await this.takeTime()
    const fails = message?.isPoison && plan.webhooks.maxAttempts !== undefined
    if (fails) message.failures.push({ hub: this.id, askedAt, at: history.now() })
    else this.store(number)
    return new Response(null, { status: fails ? 500 : 204 })
  }
}

export class HttpService extends Recipient {
  protected begin(): void {
    this.process.served = { fetch: (request) => this.#answer(request) }
  }

  async #answer(request: Request): Promise<Response> {
    const payload = withoutPadding(new Uint8Array(await request.arrayBuffer()))
    const body = await this.serve(payload)
    const stream = this.streamFor(payload, request.url)
    if (stream) return new Response(stream, { headers: { 'x-accel-buffering': 'no' } })
    if (!request.url.endsWith('/moved')) return new Response(body)
    const places = [
      '/v1/call/payments/transfer',
      '/api/new',
      `https://${this.id}/api/new`,
      '//elsewhere.example',
      '../..',
    ]
    return new Response(body, { status: 307, headers: { location: this.world.random.pick(places) } })
  }
}
