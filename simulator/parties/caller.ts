// A hub that calls a service: through the library if it signs, and otherwise with plain HTTP.
import type { Client } from '../../src/index.js'
import type { Message } from '../model/history.js'
import { payloadFor } from '../model/payload.js'
import { faultOfStream, PADDING } from '../model/stream.js'
import type { Flow } from '../plan.js'
import type { World } from '../world.js'
import { Hub } from './hub.js'
import { codeOf } from './publisher.js'
import { LOOSEST } from './settings.js'

/** The failures of which the docs say that the service did not get the request, unless `detail` says otherwise. */
const NOT_RUN = ['service-unreachable', 'no-route', 'ambiguous-route', 'too-many-calls', 'calls-unsupported']

export class Caller extends Hub {
  readonly #client: Client
  /** The requests whose caller was told that they had not run. */
  readonly toldNotRun = new Map<Message, string>()

  constructor(
    world: World,
    readonly flow: Flow,
  ) {
    super(world, flow.publisher)
    this.#client = this.newClient(flow.signs ? { key: world.keys.pem(this.id) } : undefined)
  }

  /** Returns the code of the failure, if the call failed. The paths `stream` and `endless` get a streamed reply. */
  call(seconds: number, path = 'work'): Promise<string | undefined> {
    const { history } = this.world
    const { flow } = this
    const common = { flow, publisher: this.id, topic: flow.topics[0] as string, policy: LOOSEST, barred: [] }
    const fields = { ...common, ttlMs: seconds * 1000, isSigned: flow.signs }
    const request = history.add({ ...fields, kind: 'request', due: [...flow.way, ...flow.hubs] })
    const isStream = path === 'stream' || path === 'endless'
    // A piece may wait for room in the window for one timeout, and then lives for another.
    const reply = history.add({
      ...fields,
      ttlMs: fields.ttlMs * (isStream ? 2 : 1),
      kind: 'reply',
      due: [...flow.way, this.id],
    })
    this.choosePeople(request, reply)
    history.tell(`${this.id} calls ${path} with envelope ${request.number}, for at most ${seconds} s`)
    return this.run(async () => {
      const outcome = await this.#send(request, `${request.topic}/${path}`, seconds)
      history.detail(
        `the call with envelope ${request.number} ends: ${typeof outcome === 'string' ? outcome : 'reply'}`,
      )
      if (typeof outcome === 'string') {
        return outcome
      }
      if (isStream) return this.#read(request, outcome, path === 'endless')
      if ((await outcome.text()) !== payloadFor(reply.number))
        history.violate(6, `the call with envelope ${request.number} got another call's reply`)
      if (!flow.signs) this.#checkLocation(request, outcome)
      return undefined
    })
  }

  async #send(request: Message, target: string, timeout: number): Promise<Response | string> {
    request.isFile = this.world.plan.traits.has('streams') && request.number % 5 === 0
    const body = payloadFor(request.number) + (request.isFile ? PADDING : '')
    const failed = (code: string, detail: string): string => {
      const isNotRun = (NOT_RUN.includes(code) && !detail.includes('has answered')) || detail.includes('did not get')
      if (isNotRun) this.toldNotRun.set(request, code)
      return code
    }
    if (this.flow.signs)
      return this.#client
        .call(target, { body, timeout, sovereignty: LOOSEST, dataSubject: this.idsOf(request) })
        .catch((error: Error) => failed(codeOf(error), error.message))
    const headers = { 'stampgate-timeout': String(timeout), ...this.headerFor(request) }
    const response = await this.request('POST', `/v1/call/${target}`, headers, body, 1000 * (timeout + 5))
    if (!response) return 'unanswered'
    if (response.status < 400) return response
    const { code, detail } = await response.json()
    return failed(code, detail)
  }

  /** In the storm, the caller sometimes reads slowly or hangs up. It always hangs up on an endless reply. */
  async #read(request: Message, { body }: Response, isEndless: boolean): Promise<string | undefined> {
    const { history, random, isCalm } = this.world
    const reader = (body as ReadableStream<Uint8Array>).getReader()
    const pauseMs = isCalm ? 0 : random.pick([0, 0, 0, 200])
    const enough = isEndless || (!isCalm && random.chance(0.2)) ? 1 : Number.POSITIVE_INFINITY
    let [text, ending] = ['', '']
    while (!ending) {
      const next = await reader.read().catch(() => undefined)
      text += Buffer.from(next?.value ?? [])
      ending = !next ? 'broken' : next.done ? 'ended' : text.length >= enough ? 'cancelled' : ''
      await this.world.sleep(pauseMs)
    }
    if (ending === 'cancelled') await reader.cancel().catch(() => undefined)
    history.detail(`the stream of envelope ${request.number} has ${ending}, after ${text.length} bytes`)
    const fault = faultOfStream(request.number, text, ending === 'ended', request.stream)
    if (fault) history.violate(6, `the reply to envelope ${request.number} ${fault}`)
    if (!isEndless || ending !== 'cancelled') return ending === 'ended' ? undefined : `a stream that has ${ending}`
    await this.world.sleep(5000)
    return request.stream?.hasStopped ? undefined : 'a cancelled stream that goes on at its service'
  }

  /** An ordinary client follows a redirect with its token and its body, so none may lead away from the service. */
  #checkLocation({ number, topic }: Message, { status, headers }: Response): void {
    const base = `https://${this.gateway}/v1/call/${topic}/`
    const location = headers.get('location')
    if (status === 307 && location !== null && !new URL(location, base).href.startsWith(base))
      this.world.history.violate(6, `the reply to envelope ${number} sends its caller to ${location}`)
  }
}
