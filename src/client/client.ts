import { systemClock, wait } from '../base/clock.js'
import { foreignCode } from '../base/codes.js'
import { decodeText, isObject, type JsonObject } from '../base/json.js'
import { invalidField, Refusal, refuseUnknown } from '../base/refusal.js'
import { signJwt } from '../chain/jwt.js'
import { currentSigner, type PrivateKey, readPrivateKeys, type Signer } from '../chain/signer.js'
import { isCurrent, type Key } from '../chain/trust.js'
import { CALL_SECONDS } from '../envelope/call.js'
import { withDataSubjects } from '../envelope/data-subjects.js'
import { MAX_ENCODED_BYTES } from '../envelope/decode.js'
import { isSealed, SEALED_FOR } from '../envelope/sealed.js'
import { type Draft, salted, stamp } from '../envelope/stamped/compose.js'
import { openStamped } from '../envelope/stamped/signing.js'
import type { Envelope } from '../envelope/stamped/types.js'
import type { Withheld } from '../evidence/entry.js'
import { FILES, readGreeting } from '../evidence/greeting.js'
import { checkReceipts, type Receipt, type ReceiptEntry, type Sent } from '../evidence/receipt.js'
import { outsideResidency } from '../sovereignty/decide.js'
import { tidyResidency } from '../sovereignty/residency.js'
import type { ReplyContext } from './answer.js'
import {
  type CallOptions,
  type CallResponse,
  prepareRequest,
  type ResponseStart,
  readResponseStart,
  responseTo,
} from './call.js'
import { CardSource, type Cards, type ReloadCards } from './card-source.js'
import { contentOf, type Received, verifyReceived } from './delivery.js'
import { askForDocuments } from './documents.js'
import {
  backoff,
  endpoint,
  readAnswer,
  readAtMost,
  requireSafeUrl,
  retryableFailureOf,
  unreachable,
  withTimeout,
} from './http.js'
import { type Network, standardNetwork } from './network.js'
import { envelopeOf, type PublishOptions, prepare } from './prepare.js'
import { type BatchAnswer, PIECES_TYPE } from './protocol.js'
import { Sealer, type SealingOptions } from './sealer.js'
import { type Sources, standardSources } from './source.js'
import { type Connection, type SubscribeOptions, Subscription } from './subscription.js'
import { upload } from './upload.js'
import type { JobHandler, WorkOptions } from './work-options.js'
import { QueueWorker } from './worker.js'

export interface ClientOptions extends SealingOptions {
  /** The gateway's URL. */
  url: string
  /** The gateway's identity. */
  gateway: string
  /** The gateway's card, our own if we sign, and those of everyone whose stamps we will receive. */
  cards: Cards
  /**
   * Reads the cards again, from a source that you trust. Cards from `loadCards` are reloaded from their folder by
   * default.
   */
  reloadCards?: ReloadCards
  /** Our private key as PKCS#8 PEM, or several during a rotation, or a function that returns the present ones. */
  key?: string | (() => string)
  /** Without a key: our token or a JWT, or a function that gets a fresh one. */
  token?: string | (() => string | Promise<string>)
}

export interface Published {
  status: 'accepted' | 'duplicate'
  digest: string
  /** The gateway tells only the peers that it vouches for where the envelope went. */
  released?: string[]
  withheld?: Withheld[]
  /** The envelope as it was sent. */
  envelope: Envelope
  /** Already verified. Keep it as proof that the gateway took the envelope. */
  receipt: Receipt
}

interface RequestOptions {
  method?: 'GET' | 'POST' | 'DELETE'
  query?: Record<string, string>
  envelope?: Envelope
  headers?: Record<string, string>
  timeoutMs?: number
  signal?: AbortSignal
}

type Posted = BatchAnswer & { envelope: Envelope }

const ATTEMPTS = 4
const OPTIONS = ['url', 'gateway', 'cards', 'reloadCards', 'id', 'key', 'token', 'sealFor', 'ageKey']

/** One party's connection to one gateway. */
export class Client {
  protected network: Network = standardNetwork
  protected sources: Sources = standardSources
  readonly #options: ClientOptions
  readonly #cards: CardSource
  readonly #sealer: Sealer
  #keys?: { pem: string; parsed: PrivateKey[] }

  constructor(options: ClientOptions) {
    refuseUnknown(options, OPTIONS, 'the options')
    const { url, gateway, cards, reloadCards, id, key, token } = options
    for (const [name, value] of Object.entries({
      url,
      gateway,
      key: typeof key === 'function' ? '' : (key ?? ''),
      token: typeof token === 'function' ? '' : (token ?? ''),
    }))
      if (typeof value !== 'string') throw invalidField(name, 'must be given, as a string.')
    if (reloadCards !== undefined && typeof reloadCards !== 'function')
      throw invalidField('reloadCards', 'must be a function that returns the cards.')
    this.#cards = new CardSource(cards, reloadCards, async (have) =>
      askForDocuments(this.network, url, await this.#credential(), have),
    )
    requireSafeUrl('url', url)
    if (!key && !token) throw invalidField('token', 'is missing. Give a token, or a key with its id.')
    if (key && !id) throw invalidField('id', 'is missing. Say whose key this is.')
    this.#options = options
    this.#sealer = new Sealer(options, this.#cards)
    this.#privateKeys()
    if (!this.#cards.trust.card(gateway))
      throw new Refusal('unknown-principal', `There is no card for ${gateway}. Add it to the cards.`)
  }

  /**
   * Publishes a draft or forwards an envelope, and stamps it if we have a key. Resolves once the gateway has committed
   * it, and throws if the gateway refuses it. Temporary failures are retried, which is safe because the gateway drops
   * duplicates. A payload over 1 MiB is uploaded in parts, and a broken upload resumes.
   */
  async publish(input: Draft | Envelope, options?: PublishOptions): Promise<Published> {
    const { gateway, id } = this.#options
    // If `publish` is passed to `Array.map`, `options` is the array index.
    const given: PublishOptions = isObject(options) ? options : {}
    const { envelope, results, receipts } = await this.#submit(input, given, (each) => this.#post(each, given.signal))
    const [result] = results
    if (result?.status === 'refused') throw Refusal.from({ code: 'refused', message: '', ...result })
    const by = receipts?.[0]?.by ?? gateway
    if (by !== gateway)
      throw new Refusal(
        'wrong-recipient',
        `The URL is answered by ${by}, not ${gateway}, and it has taken the envelope. Check both.`,
      )
    const sent: Sent = envelope.signed_by
      ? { digest: openStamped(envelope).digest, signature: envelope.signed_by.at(-1)?.signature }
      : {}
    const answered = await this.#cards.withNewest((trust) =>
      checkReceipts(receipts, [sent], gateway, id ?? receipts?.[0]?.from ?? '', trust),
    )
    const { status, digest = '', code = 'refused' } = answered.entries[0] as ReceiptEntry
    if (status === 'refused')
      throw new Refusal(foreignCode(code), "The gateway's receipt refuses the envelope. Ask its operator why.")
    return {
      status,
      digest,
      released: result?.released,
      withheld: result?.withheld,
      envelope,
      receipt: answered.receipts[0] as Receipt,
    }
  }

  /** The unsigned envelope that `publish` would send, to save for a retry or to hand over in another way. */
  async seal(input: Draft | Envelope, options?: Pick<PublishOptions, 'sealFor'>): Promise<Envelope> {
    if (isObject(options)) refuseUnknown(options, ['sealFor'], 'the options')
    const envelope = await this.#sealer.prepare(envelopeOf(input), options?.sealFor)
    if (isSealed(envelope)) return envelope
    throw invalidField('sealFor', "is missing. Name the readers, such as ['globex.risk'].")
  }

  /** Erases an envelope that we published, at our gateway and at every later one. Returns our gateway's answer. */
  async erase(digest: string): Promise<JsonObject> {
    return this.#send(pathOf(digest), { method: 'DELETE' }, async (response) => {
      const answer = await readAnswer(response)
      // A 200 from a server that is not a gateway must not count as an erasure.
      if (response.status === 200 && Object.keys(answer).length > 0) return answer
      throw retryableFailureOf(response, answer)
    })
  }

  /** Fetches and verifies an envelope that was released to us. This does not acknowledge the envelope. */
  async get(digest: string): Promise<Received> {
    const { gateway, id } = this.#options
    const text = await this.#send(`${pathOf(digest)}/envelope`, { method: 'GET' }, async (response) => {
      if (response.ok) return decodeText((await readAtMost(response.body, MAX_ENCODED_BYTES.json)) ?? new Uint8Array())
      throw retryableFailureOf(response, await readAnswer(response))
    })
    const message = await this.#cards.withNewest((trust) => verifyReceived(text, trust, gateway, id))
    if (message.digest !== digest.toLowerCase())
      throw new Refusal('digest-mismatch', "The gateway answered with another envelope. Tell the gateway's operator.")
    const content = await contentOf(message, false, this.#connection)
    if (content instanceof Refusal) throw content
    return content
  }

  subscribe(options: SubscribeOptions = {}): Subscription {
    const askAboutCall: ReplyContext['askAboutCall'] = (method, digest, query) =>
      this.#send(`/v1/calls/${digest}`, { method, query }, async (response) => {
        const answer = await readAnswer(response)
        if (response.ok) return answer
        throw retryableFailureOf(response, answer)
      })
    return new Subscription({ ...this.#connection, publish: this.publish.bind(this), askAboutCall }, options)
  }

  /**
   * Runs `handler` on the envelopes of a work queue, which any number of workers may share. An envelope is acknowledged
   * when the handler returns, and is retried later if the handler throws.
   */
  work(queue: string, handler: JobHandler, options: WorkOptions = {}): QueueWorker {
    return new QueueWorker(this.#connection, queue, handler, options)
  }

  /**
   * Calls the service that `target`, as in `pricing/quote?sku=1`, is routed to. It resolves with the service's own
   * answer, whatever its status, and throws if a gateway refuses or fails. A retry never runs the request twice.
   * The body arrives as the service produces it, and reading it fails if the reply breaks off.
   */
  async call(target: string, options: CallOptions = {}): Promise<CallResponse> {
    const { gateway, id, key } = this.#options
    const seals = this.#sealer.sealsAll || options?.sealFor !== undefined || Boolean(options?.attributes?.[SEALED_FOR])
    const { request: plain, payload, headers } = prepareRequest(target, options, Boolean(key) || seals)
    const { sealFor, signal } = options
    if (seals) await this.#sealer.expectReply(plain)
    const timeoutMs = ((options.timeout ?? CALL_SECONDS.usual) + 5) * 1000
    const httpOptions = { headers: { ...headers, accept: PIECES_TYPE }, timeoutMs, signal }
    const { request, reply, results } = await this.#submit(plain, { payload, sealFor, signal }, async (prepared) => {
      const request = await this.#stamped(prepared, options.sovereignty?.residency)
      const read = (response: Response): Promise<ResponseStart> => readResponseStart(response, timeoutMs, signal)
      return { request, ...(await this.#send('/v1/calls', { ...httpOptions, envelope: request }, read)) }
    })
    if (!reply) throw Refusal.from({ code: 'refused', message: '', ...results[0] })
    const { lines, text, statedDigest } = reply
    const asked = { request, plain, digest: request.signed_by ? openStamped(request).digest : statedDigest }
    return responseTo(asked, text, lines, { id, gateway, cards: this.#cards, sealer: this.#sealer }).catch(
      (error: unknown) => {
        lines.close()
        throw error
      },
    )
  }

  /** A JWT for a browser: it can subscribe as us for the next five minutes, and cannot publish. */
  subscribeToken(): string {
    if (this.#cards.isDue) void this.#cards.reload()
    const signer = this.#signer()
    if (!signer) throw invalidField('key', 'is missing, and only a key can sign a JWT.')
    return signJwt(signer, this.#options.gateway, 'subscribe')
  }

  get #connection(): Omit<Connection, 'publish' | 'askAboutCall'> {
    const { url, gateway, id } = this.#options
    return {
      url,
      gateway,
      id,
      cards: this.#cards,
      sealer: this.#sealer,
      network: this.network,
      token: () => this.#token(),
    }
  }

  /** `post` sends the envelope. For a file it is called again once the gateway has the parts. */
  async #submit<Answer extends BatchAnswer>(
    input: Draft | Envelope,
    options: PublishOptions,
    post: (envelope: Envelope) => Promise<Answer>,
  ): Promise<Answer> {
    const { signal } = options
    const { envelope, file } = await prepare(input, options, {
      sealer: this.#sealer,
      sources: this.sources,
      allowFile: (plain) => this.#requireFileSupport(plain, signal),
    })
    if (!file) return post(envelope)
    // Each post gets a fresh stamp, and the salt makes them all the same envelope.
    const fixed = this.#options.key ? salted(envelope) : envelope
    return upload(file, () => post(fixed), this.#connection, options).finally(() => file.source.close?.())
  }

  async #post(plain: Envelope, signal?: AbortSignal): Promise<Posted> {
    const envelope = await this.#stamped(plain)
    const { results, receipts } = await this.#send('/v1/envelopes', { envelope, signal }, batchAnswerIn)
    return { envelope, results, receipts }
  }

  /**
   * Throws unless the gateway accepts files. A gateway without that feature would mistake the manifest for the payload.
   */
  async #requireFileSupport({ sovereignty }: Envelope, signal?: AbortSignal): Promise<void> {
    await this.#cards.withNewest(() => this.#gatewayLocation(sovereignty?.residency))
    const headers = { 'content-type': 'application/x-ndjson' }
    const { statement } = await this.#send('/v1/envelopes', { headers, signal }, batchAnswerIn)
    if (!(statement && readGreeting(statement).features?.includes(FILES)))
      throw new Refusal(
        'feature-unsupported',
        'The gateway takes no payload over 1 MiB. Ask its operator to upgrade it to 0.3.0, or to set up storage for files.',
      )
  }

  /** Adds our stamp, if we have a key and the last stamp is not ours already. */
  async #stamped(plain: Envelope, residency = plain.sovereignty?.residency): Promise<Envelope> {
    const location = await this.#cards.withNewest(() => this.#gatewayLocation(residency && tidyResidency(residency)))
    const signer = this.#signer()
    const stampedAlready = plain.signed_by?.at(-1)?.identity === signer?.id
    if (!signer || stampedAlready) return plain
    const tagged = plain.signed_by ? plain : withDataSubjects(plain, [], signer.id)
    return stamp(tagged, signer, { id: this.#options.gateway, location })
  }

  /** Where the gateway is. Throws, before anything is sent, if any of its current keys is outside the residency. */
  #gatewayLocation(residency?: string): string {
    const { gateway } = this.#options
    const keys = this.#cards.trust.keys(gateway).filter((key) => isCurrent(key, Date.now()))
    if (keys.length === 0)
      throw new Refusal('key-not-valid', `The card of ${gateway} has no current key. Get its newest card.`)
    for (const { location } of keys) {
      const abroad = residency && outsideResidency({ residency }, location)
      if (abroad) throw abroad
    }
    return (keys.at(-1) as Key).location
  }

  /** Retries after a lost connection, and when `read` throws a refusal with a short `retryAfter`. */
  async #send<T>(path: string, httpOptions: RequestOptions, read: (response: Response) => Promise<T>): Promise<T> {
    const { method = 'POST', query, envelope } = httpOptions
    const [url, body] = [endpoint(this.#options.url, path, query), envelope && JSON.stringify(envelope)]
    for (let tries = 1; ; tries++) {
      try {
        const authorization = `Bearer ${await this.#token()}`
        const headers = { 'content-type': 'application/json', ...httpOptions.headers, authorization }
        const send = async (signal: AbortSignal): Promise<T> =>
          read(await this.network.fetch(url, { method, headers, body, redirect: 'manual', signal }))
        return await withTimeout(send, httpOptions.signal, undefined, httpOptions.timeoutMs)
      } catch (error) {
        httpOptions.signal?.throwIfAborted()
        const seconds = error instanceof Refusal ? error.retryAfter : 0
        if (seconds === undefined || seconds > 5 || tries === ATTEMPTS)
          throw error instanceof Refusal ? error : unreachable(this.#options.url, error)
        await wait(systemClock, backoff(tries, seconds))
      }
    }
  }

  #signer(): Signer | undefined {
    const { id } = this.#options
    const keys = this.#privateKeys()
    return id && keys.length > 0 ? currentSigner(id, keys, this.#cards.trust, Date.now()) : undefined
  }

  #privateKeys(): PrivateKey[] {
    const { key } = this.#options
    if (!key) return []
    const pem = typeof key === 'function' ? String(key()) : key
    if (this.#keys?.pem !== pem) this.#keys = { pem, parsed: readPrivateKeys(pem) }
    return this.#keys.parsed
  }

  async #token(): Promise<string> {
    if (!this.#options.token && this.#cards.isDue) await this.#cards.reload()
    return this.#credential()
  }

  async #credential(): Promise<string> {
    const { token, gateway } = this.#options
    if (token) return typeof token === 'string' ? token : token()
    return signJwt(this.#signer() as Signer, gateway)
  }
}

async function batchAnswerIn(response: Response): Promise<BatchAnswer & { statement?: unknown }> {
  const answer = await readAnswer(response)
  if (Array.isArray(answer.results)) return answer as unknown as BatchAnswer
  throw retryableFailureOf(response, answer)
}

function pathOf(digest: string): string {
  if (typeof digest === 'string' && /^[0-9a-f]{64}$/i.test(digest)) return `/v1/envelopes/${digest.toLowerCase()}`
  throw invalidField('digest', 'must be all 64 hex digits of the digest. `stampgate trace MESSAGE_ID` shows them.')
}
