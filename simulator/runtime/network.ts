// HTTP between simulated processes. Requests and answers can be lost, repeated and delayed.
import type { Random } from '../model/random.js'
import { never, type Process, type Scheduler } from './scheduler.js'
import type { SocketEnd } from './socket.js'

export interface Served {
  fetch(request: Request): Response | Promise<Response>
  upgrade?(url: URL, socket: SocketEnd): void
}

/** A request, an answer or a WebSocket frame on its way. */
export interface Packet {
  from: Process
  to: Process
  url: URL
  body: Buffer
  status?: number
}

/** What is wrong with the network, from one party to another. */
export interface Impairment {
  /** Absent for every party. */
  from?: string
  to?: string
  /** The chance that a packet is lost, and that a request arrives twice. A loss on a socket breaks the socket. */
  loss?: number
  repeat?: number
  /** Packets take up to this much longer. */
  delayMs?: number
  /** Leaves requests alone, so that work is done and its answer goes missing. */
  onlyAnswers?: boolean
  /** A loss resets the connection. Otherwise the sender hears nothing. */
  resets?: boolean
}

interface Fate {
  delayMs: number
  loss?: 'reset' | 'silent'
  isRepeated?: boolean
}

/** A connection on which nothing is heard ends after this long, as Node's own `fetch` has it. */
const GIVE_UP_MS = 300_000

export class Network {
  /** For each host name, the processes behind it. */
  readonly hosts = new Map<string, () => Process[]>()
  readonly impairments = new Set<Impairment>()
  readonly sockets = new Set<SocketEnd>()
  /** Is shown each packet as it leaves. The function that it returns is called whenever that packet arrives. */
  watch: (packet: Packet) => (() => void) | undefined = () => undefined
  /** Each may change a packet after it has left its sender. */
  readonly tamperers = new Set<(packet: Packet) => void>()
  /** A repeat of a plain call, or of the request to a service, is a new call. So no proxy may repeat those. */
  mayRepeat = ({ pathname }: URL): boolean => !/^\/(v1\/call|api)\//.test(pathname)
  /** Whether a response that breaks off is made to look complete. */
  hidesBreaks = false
  /** How many packets were lost or repeated. */
  mishaps = 0

  constructor(
    readonly scheduler: Scheduler,
    private readonly random: Random,
  ) {}

  /** One of the processes that listen under this host name, as a load balancer would pick it. */
  resolve({ hostname }: URL): Process | undefined {
    const listening =
      this.hosts
        .get(hostname)?.()
        .filter(({ isAlive, served }) => isAlive && served) ?? []
    return listening.length > 1 ? this.random.pick(listening) : listening[0]
  }

  fetch(input: string | URL | Request, init: RequestInit = {}): Promise<Response> {
    const { scheduler } = this
    const [from, url, { signal }] = [scheduler.current, new URL(String(input)), init]
    // A body that breaks off is shorter than its declared length, so no server would act on it.
    if (init.body instanceof ReadableStream)
      return new Response(init.body)
        .arrayBuffer()
        .then((body) => this.fetch(input, { ...init, body: new Uint8Array(body) }))
    if (!from.step()) return never()
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted()
      const to = this.resolve(url)
      if (!to) return void scheduler.after(2, () => reject(failure('ECONNREFUSED', 'connect')))
      const hangUp = /^\/v1\/(call|queues)/.test(url.pathname) ? new AbortController() : undefined
      const finish = (settle: () => void): void => {
        cancelTimeout()
        signal?.removeEventListener('abort', abort)
        to.onExit.delete(reset)
        settle()
      }
      const abort = (): void => {
        scheduler.after(2, () => hangUp?.abort(), to)
        finish(() => reject(signal?.reason))
      }
      const reset = (): void => void scheduler.after(2, () => finish(() => reject(failure('ECONNRESET', 'read'))), from)
      const cancelTimeout = scheduler.after(GIVE_UP_MS, reset)
      signal?.addEventListener('abort', abort)
      to.onExit.add(reset)

      const request: Packet = { from, to, url, body: Buffer.from((init.body ?? '') as string) }
      const answer = async (): Promise<void> => {
        const response = await serve(request, init, hangUp?.signal)
        if (!response) return reset()
        const { status, headers, body, stream } = response
        const packet = { from: to, to: from, url, body, status }
        const content = () => (stream ? this.#receive(packet, stream, hangUp, signal) : body.length ? body : null)
        const take = (): void => finish(() => resolve(new Response(content(), { status, headers })))
        if (to.step()) this.#carry(packet, take, reset)
      }
      const { isRepeated } = this.#carry(request, answer, reset)
      if (isRepeated && this.mayRepeat(url)) this.#repeat(request, init)
    })
  }

  /** What the impairments in force do to one packet. */
  fateOf({ from, to, status }: Pick<Packet, 'from' | 'to' | 'status'>): Fate {
    const { random, scheduler } = this
    if (from === scheduler.director || to === scheduler.director) return { delayMs: 1 }
    const fate: Fate = { delayMs: random.between(1, 12) }
    for (const each of this.impairments) {
      const applies = (each.from ?? from.party) === from.party && (each.to ?? to.party) === to.party
      if (!applies || (each.onlyAnswers && status === undefined)) continue
      if (each.delayMs) fate.delayMs += Math.floor(each.delayMs * random.fraction() ** 3)
      if (random.chance(each.loss ?? 0)) fate.loss = each.resets ? 'reset' : 'silent'
      if (random.chance(each.repeat ?? 0)) fate.isRepeated = true
    }
    if (fate.loss || fate.isRepeated) this.mishaps++
    return fate
  }

  /** Carries the body that follows `head`, one chunk at a time and only when the receiver reads. A loss breaks it off. */
  #receive(
    head: Packet,
    source: ReadableStream<Uint8Array>,
    hangUp?: AbortController,
    signal?: AbortSignal | null,
  ): ReadableStream<Uint8Array> {
    const { scheduler } = this
    const { from: sender, to: receiver } = head
    const reader = source.getReader()
    let stream: ReadableStreamDefaultController<Uint8Array>
    let isOpen = true
    const close = (isComplete: boolean): boolean => {
      if (!isOpen) return false
      isOpen = false
      sender.onExit.delete(reset)
      receiver.onExit.delete(cancel)
      const tellSender = (): void => {
        hangUp?.abort()
        reader.cancel().catch(() => undefined)
      }
      if (!isComplete) scheduler.after(2, tellSender, sender)
      return true
    }
    const cancel = (): void => void close(false)
    const breakOff = (): void => {
      if (!close(false)) return
      if (this.hidesBreaks) stream.close()
      else stream.error(failure('ECONNRESET', 'read'))
    }
    const reset = (): void => void scheduler.after(2, breakOff, receiver)
    const send = ({ done, value }: ReadableStreamReadResult<Uint8Array>): void => {
      const packet = { ...head, body: Buffer.from(value ?? []) }
      const arrive = (): void => void (done ? close(true) && stream.close() : isOpen && stream.enqueue(packet.body))
      if (!isOpen || !sender.step()) return
      if (this.#carry(packet, arrive, reset).loss === 'silent') scheduler.after(10_000, breakOff, receiver)
    }
    sender.onExit.add(reset)
    receiver.onExit.add(cancel)
    if (!sender.isAlive) reset()
    signal?.addEventListener('abort', () => close(false) && stream.error(signal.reason))
    const start = (controller: typeof stream): void => {
      stream = controller
    }
    const pull = (): void => void scheduler.after(0, () => reader.read().then(send, reset), sender)
    return new ReadableStream({ start, pull, cancel }, { highWaterMark: 0 })
  }

  #carry(packet: Packet, arrive: () => void, reset: () => void): Fate {
    for (const tamper of this.tamperers) tamper(packet)
    const arrived = this.watch(packet)
    const fate = this.fateOf(packet)
    const deliver = (): void => {
      arrived?.()
      if (packet.to.step()) arrive()
    }
    if (fate.loss === 'reset') reset()
    else if (!fate.loss) this.scheduler.after(fate.delayMs, deliver, packet.to)
    return fate
  }

  /** As a proxy that retries would. The copy may reach another replica, or the gateway after a restart. */
  #repeat(original: Packet, init: RequestInit): void {
    const { scheduler, random } = this
    const arrived = this.watch(original)
    const send = (): void => {
      const to = this.resolve(original.url)
      const deliver = (): void => {
        arrived?.()
        void serve({ ...original, to: to as Process }, init)
      }
      if (to) scheduler.after(1, deliver, to)
    }
    scheduler.after(random.pick([5, 200, 3000]) * random.fraction(), send, scheduler.director)
  }
}

/** Undefined if the answer broke off. A response that asks not to be buffered has its body in `stream`. */
async function serve(
  { to, url, body }: Packet,
  { method, headers: given }: RequestInit,
  signal?: AbortSignal,
): Promise<
  { status: number; headers: Headers; body: Buffer<ArrayBuffer>; stream?: ReadableStream<Uint8Array> } | undefined
> {
  const request = new Request(url, { method, headers: given, body: body.length ? new Uint8Array(body) : null, signal })
  request.headers.set('content-length', String(body.length))
  const response = await to.served?.fetch(request)
  if (response?.body && response.headers.has('x-accel-buffering'))
    return { status: response.status, headers: response.headers, body: Buffer.alloc(0), stream: response.body }
  const bytes = await response?.arrayBuffer().catch(() => undefined)
  return response && bytes && { status: response.status, headers: response.headers, body: Buffer.from(bytes) }
}

/** In the shape that Node's `fetch` throws. */
function failure(code: string, syscall: string): Error {
  return new TypeError('fetch failed', { cause: Object.assign(new Error(`${syscall} ${code}`), { code, syscall }) })
}
