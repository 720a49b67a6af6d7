// What became of the envelopes that have one id.

import { html } from 'hono/html'
import { groupBy } from '../base/collections.js'
import { plural } from '../base/text.js'
import { readTrail } from '../envelope/decode.js'
import { callInWords } from '../evidence/call-outcome.js'
import type { Proof } from '../evidence/export.js'
import type { RequestTrace } from '../gateway/erasure/data-subjects.js'
import { isOutOfReach, type PeerStatus, type Status } from '../gateway/operations/status.js'
import type { Destination, Trace } from '../gateway/operations/trace.js'
import {
  aftermathOf,
  FORGOTTEN,
  holderLines,
  requesterInWords,
  rulesOf,
  type ShownState,
  stateOf,
} from '../gateway/operations/trace-words.js'
import { NEVER } from '../sovereignty/policy.js'
import { actionsOnOne, errorsOf, READ_ONLY_NOTE } from './actions.js'
import { type Context, facts, type Html, mark, name, prose, reason, type Tone, text, time } from './html.js'

const TONES: Record<ShownState, Tone> = {
  failed: 'bad',
  cancelled: 'idle',
  delivered: 'good',
  queued: 'idle',
  moved: 'idle',
  parked: 'warn',
  expired: 'bad',
  discarded: 'bad',
  lost: 'bad',
}

export function tracesView(context: Context, messageId: string, found: Trace[]): Html {
  const accepted = found.filter(({ status }) => status !== 'refused')
  const refused = found.filter(({ status }) => status === 'refused')
  const refusals = groupBy(refused, ({ from, topic, code }) => `${from} ${topic} ${code}`)
  const nothing = html`<p>No envelope with this id is on record. If one arrives, it will appear here. Envelopes with an invalid signature are recorded without their id.</p>`
  return html`<h2>Trace of ${name(messageId)}</h2>${found.length === 0 && nothing}
${accepted.map((trace) => acceptedCard(context, trace, found))}${[...refusals].map(([key, same]) => refusedCard(key, same))}`
}

export function requestView(request: RequestTrace): Html {
  const { request_id, published_until, erased_at, holders, proof } = request
  const peers = holderLines(holders, proof?.confirmations ?? []).map((line) => html`<li>${text(line)}</li>`)
  return html`<h2>Erasure of a person's data</h2><article class="card"><h3>Request ${name(request_id)}</h3>${facts({
    'Asked by': text(requesterInWords(request)),
    Covers: html`What was published about that person until ${time(published_until)}`,
    'Erased here': erased_at ? time(erased_at) : 'Not yet',
  })}<h4>Peers</h4><ul>${peers}</ul></article>`
}

function acceptedCard(context: Context, trace: Trace, all: Trace[]): Html {
  const { digest, from, at, call, reply_to, erased_at, destinations } = trace
  const request = all.find((each) => each.digest === reply_to)?.message_id ?? reply_to
  const rules = rulesOf(trace)
  const steps = [
    trace.status === 'accepted' &&
      step(
        'accepted',
        at,
        mark('good', 'accepted'),
        html`from ${name(from.join(' and '))}${destinations.length === 0 && stamps(trace.proof)}`,
      ),
    ...withheldSteps(trace),
    ...destinations.map((each) =>
      step(
        `${each.peer} ${each.queue ?? ''}`,
        each.at,
        mark(TONES[stateOf(trace, each)], stateOf(trace, each)),
        fate(context, trace, each),
      ),
    ),
    erased_at && step('erased', erased_at, mark('idle', 'erased'), 'Its content is gone from this gateway.'),
  ]
  const aftermath = aftermathOf(trace).map(
    ({ title, items }) => html`<h4>${text(title)}</h4><ul>${items.map((item) => html`<li>${text(item)}</li>`)}</ul>`,
  )
  return html`<article class="card" data-key="${digest}">${heading(trace)}${request && html`<p><b>Reply</b> to ${name(request)}</p>`}${facts(
    {
      Call: call && html`${text(callInWords(call))} Its deadline: ${time(call.deadline)}`,
      Rules: rules && text(rules),
      ...policyOf(trace),
    },
  )}<ol class="steps">${steps}</ol>${aftermath}</article>`
}

/** `same` is newest first. Its length is a lower bound, because not every repeat is recorded or traced. */
function refusedCard(key: string, same: Trace[]): Html {
  const [last, first] = [same[0], same.at(-1)] as [Trace, Trace]
  const repeats = same.length > 1 && first.at && html` At least ${same.length} times since ${time(first.at)}.`
  const why = html`from ${name(last.from.join())}: ${reason(last.code ?? '')}${last.refused_by && text(` ${rulesOf(last)}`)}${repeats}${stamps(last.proof)}`
  return html`<article class="card" data-key="${key}">${heading(last)}${facts(policyOf(last))}
<ol class="steps">${step('refused', last.at, mark('bad', 'refused'), why)}${withheldSteps(last)}</ol></article>`
}

function withheldSteps({ withheld, at }: Trace): Html[] {
  return withheld.map(({ peer, code }) =>
    step(`withheld ${peer}`, at, mark('warn', 'withheld'), html`from ${name(peer)}: ${reason(code)}`),
  )
}

function heading({ message_id, topic }: Trace): Html {
  return html`<h3>${name(message_id)} on ${name(topic)}</h3>`
}

function policyOf({ policy, digest }: Trace): Record<string, unknown> {
  if (!policy) return { Record: FORGOTTEN, Digest: name(digest) }
  return {
    Policy: `${policy.classification} · stays in ${policy.residency} · ${policy.model_class}`,
    Expiry: policy.expires_at < NEVER ? time(policy.expires_at) : 'It has no ttl.',
    Digest: name(digest),
  }
}

function fate(context: Context, trace: Trace, destination: Destination): Html {
  const { status, mayAct } = context
  const { peer: id, queue, attempts, state, code, proof, retries = false } = destination
  const peer = status.peers.find((each) => each.id === id)
  const isCall = trace.call !== undefined || trace.reply_to !== undefined
  const envelope = { digest: trace.digest, messageId: trace.message_id }
  const why =
    state === 'queued' && peer
      ? whyQueued(status, peer, destination)
      : stateOf(trace, destination) === 'cancelled' && 'The envelope was erased on request first.'
  const actions =
    peer &&
    state === 'parked' &&
    !isCall &&
    (mayAct
      ? html`<div class="row">${actionsOnOne(context, peer, envelope, { code, retries })}${retries && html`<span class="dim">The link retries automatically.</span>`}</div>`
      : READ_ONLY_NOTE)
  return html`${state === 'delivered' ? 'to' : 'for'} ${queue && html`queue ${name(queue)} of `}${name(id)}${attempts ? `, ${plural(attempts, 'attempt')}` : ''}${proof?.receipt && ', with its signed receipt'}${code && html`: ${reason(code)}`}${state === 'lost' && '. That peer received the envelope and then lost it. This gateway could not send it again.'}${why && html`. ${prose(why)}`}${stamps(proof)}${actions}`
}

function whyQueued({ problems }: Status, peer: PeerStatus, { queue: queueName }: Destination): string {
  const queue = peer.queues?.find(({ name }) => name === queueName)
  if (peer.state === 'removed')
    return 'It waits because that is no longer a peer. Add it again, or discard the envelope.'
  if (queue) return `It waits for a worker to finish it. The queue's last pull was at ${queue.last_pull}.`
  if (peer.state === 'down') return `It waits because that peer is down. ${errorsOf(peer)}`
  if (isOutOfReach(peer)) return 'It waits because that peer has never connected. It must subscribe or pull.'
  if (peer.state === 'unknown') return 'It waits because that peer is not connected now.'
  const ours = problems.length > 0 ? ` This gateway has a problem: ${problems.map(({ code }) => code).join(', ')}.` : ''
  return `That peer is up, and has yet to confirm it. Its backlog is ${plural(peer.backlog, 'envelope')}.${ours}`
}

/** `at` is unknown once the ledger has been pruned. */
function step(key: string, at: string | undefined, state: Html, what: unknown): Html {
  return html`<li data-key="${key}"><span class="dim">${at ? time(at) : 'time pruned'}</span> ${state} <div>${what}</div></li>`
}

function stamps(proof: Proof | undefined): Html | undefined {
  const hops = proof && readTrail(proof, proof.signed_by).hops
  const items = hops?.map(({ identity, location, to, toLocation, at, stampedBy }) => {
    const way = `${identity}${location ? ` in ${location}` : ''}${to ? ` → ${to} in ${toLocation}` : ''}`
    return html`<li>${text(way)}, stamped ${time(at)}${stampedBy && html` by ${text(stampedBy)}`}</li>`
  })
  return items && html`<ol class="stamps dim" start="0">${items}</ol>`
}
