// Requests to a partner's gateway that push and pull links share: posting a batch, and the greeting.

import { ensure } from '../base/collections.js'
import { isObject, type JsonObject } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { isoTime, SKEW_MS } from '../base/time.js'
import { endpoint, exchange, failureOf, linkFailureOf, objectIn, redacted, withTimeout } from '../client/http.js'
import type { Answered } from '../client/network.js'
import { checkGreeting, GREETING_MS, GREETS_EVERY, type Greeting, readGreeting } from '../evidence/greeting.js'
import type { CallContext, LinkContext } from '../gateway/links/connector.js'
import { isInside } from '../sovereignty/places.js'
import { jwtFor } from './credential.js'
import { catchUp, introduce } from './documents.js'

/** A partner that is up answers an empty batch within this time. */
const GREETING_TIMEOUT_MS = 10_000

/** Parsing a URL costs a small call about 1% of its time. The keys come from the settings, so there are few. */
const endpoints = new Map<string, URL>()

export interface Exchange {
  response: Answered
  answer: JsonObject
  sentAt: number
  /** The partner's clock by the Date header, which counts whole seconds and which nobody signs. */
  theirTime: number
}

interface Posting {
  path?: string
  body: string
  headers?: object
  signal?: AbortSignal
  timeoutMs?: number
}

export async function postBatch(
  context: CallContext,
  url: string,
  { path = '/v1/envelopes', body, headers, signal, timeoutMs }: Posting,
): Promise<Exchange> {
  const { clock, network } = context
  const sentAt = clock.now()
  const authorization = `Bearer ${jwtFor(context)}`
  const all = { authorization, 'content-type': 'application/x-ndjson', ...headers }
  const target = ensure(endpoints, `${path} ${url}`, () => endpoint(url, path))
  const call = async (inner: AbortSignal): Promise<Exchange> => {
    const response = await exchange(network, target, { method: 'POST', headers: all, body, signal: inner })
    const theirTime = Date.parse(response.headers.get('date') ?? '') + 500
    return { response, answer: objectIn(response.body), sentAt, theirTime }
  }
  return withTimeout(call, signal, clock, timeoutMs)
}

/** Greets the partner, and resolves with its verified statement. The errors never quote the partner. */
export async function greet(context: LinkContext, url: string, signal: AbortSignal): Promise<Greeting> {
  const { health } = context
  const headers = { [GREETS_EVERY]: String(GREETING_MS / 1000) }
  const answered = await askForGreeting(context, url, { headers, signal })
  const { response, answer, sentAt, theirTime } = answered
  health.sawClock(theirTime, false, sentAt - 500)
  if (!Array.isArray(answer.results)) throw clocksApart(context, answered) ?? linkFailureOf(response, answer)

  const greeting = statementIn(answer, context.peer)
  if (greeting.by === context.peer) health.signedWith(greeting.key_id)
  health.sawClock(confirm(context, greeting), true, sentAt)
  health.greeted()
  health.checkCard()
  if (greeting.run) context.greeted(greeting.run, greeting.features)
  return greeting
}

/** Greets the partner for `stampgate check`, and describes the result. These errors may quote the partner. */
export async function probeGreeting(context: CallContext, url: string): Promise<string> {
  const { setup, clock } = context
  const answered = await askForGreeting(context, url, {})
  const { response, answer, sentAt } = answered
  const elapsed = clock.now() - sentAt
  const apart = clocksApart(context, answered)
  if (apart) throw apart
  if (response.status === 404)
    throw new Refusal(
      'not-found',
      `No gateway answers at ${redacted(url)}. Give its base URL, without /v1 or an endpoint.`,
    )
  if (!Array.isArray(answer.results)) throw failureOf(response, answer)

  const greeting = statementIn(answer, context.peer)
  const drift = confirm(context, greeting) - (sentAt + elapsed / 2)
  const unknown = setup()
    .trust.liveKeys(setup().id, sentAt)
    .filter(({ id }) => !greeting.known_keys.includes(id))
  return [
    `accepts our key, answers in ${elapsed} ms`,
    `clock drift ${Math.trunc(drift / 1000) || 0} s`,
    `confirmed in ${greeting.location}`,
    ...unknown.map(({ id }) => `lacks our key ${id}: send it our card`),
  ].join(', ')
}

/** The partner's own links to us, by their `via`. */
export async function askLinks(context: CallContext, url: string): Promise<unknown[]> {
  const { response, answer } = await postBatch(context, url, { body: '', timeoutMs: GREETING_TIMEOUT_MS })
  if (!Array.isArray(answer.results)) throw failureOf(response, answer)
  confirm(context, statementIn(answer, context.peer))
  return Array.isArray(answer.links) ? answer.links : []
}

/**
 * The features that the partner claims. They are not verified, so this works while our copy of its card is out of date.
 * A partner without a signed greeting has none, and is still asked to erase what it was sent earlier.
 */
export async function askFeatures(context: CallContext, url: string, signal: AbortSignal): Promise<string[]> {
  const { response, answer } = await postBatch(context, url, { body: '', signal, timeoutMs: GREETING_TIMEOUT_MS })
  if (!Array.isArray(answer.results)) throw linkFailureOf(response, answer)
  return (answer.statement !== undefined && readGreeting(answer.statement).features) || []
}

/**
 * Asks for the greeting. If either side has newer cards, it swaps them and asks again, so that both use the same cards.
 */
async function askForGreeting(
  context: CallContext,
  url: string,
  asking: Pick<Posting, 'headers' | 'signal'>,
): Promise<Exchange> {
  const ask = (): Promise<Exchange> => postBatch(context, url, { ...asking, body: '', timeoutMs: GREETING_TIMEOUT_MS })
  let answered = await ask()
  if (answered.response.status === 401 && (await introduce(context, url, asking.signal))) answered = await ask()
  const { statement } = answered.answer
  return (await catchUp(context, url, isObject(statement) && statement.documents, asking.signal)) ? ask() : answered
}

function statementIn({ statement }: JsonObject, peer: string): Greeting {
  if (statement !== undefined) return readGreeting(statement)
  throw new Refusal(
    'greeting-invalid',
    `${peer} gives no signed greeting, so its location is not confirmed and nothing is sent. Ask its operator to upgrade it to Stampgate 0.2.0 or later.`,
  )
}

/** Verifies the statement and the partner's location. Returns the time in the statement. */
function confirm({ peer, setup, clock }: CallContext, greeting: Greeting): number {
  const { location } = checkGreeting(greeting, peer, setup().id, setup().trust, clock.now())
  const agreed = setup().peer(peer).location
  if (isInside(location, agreed)) return Date.parse(greeting.at)
  throw new Refusal('location-mismatch', `${peer} answers from ${location}, outside its location ${agreed}. Ask why.`)
}

function clocksApart({ peer, clock }: CallContext, { theirTime }: Exchange): Refusal | undefined {
  if (!(Math.abs(theirTime - clock.now()) > SKEW_MS)) return undefined
  return new Refusal(
    'clock-skew',
    `The clock of ${peer} reads ${isoTime(theirTime)}, and ours ${isoTime(clock.now())}: over 300 s apart. Set the clocks right.`,
  )
}
