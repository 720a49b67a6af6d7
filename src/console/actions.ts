// The redrive and discard buttons: their markup, their actions, and the message that reports the outcome.

import { html } from 'hono/html'
import { number, plural } from '../base/text.js'
import type { EntryOf } from '../evidence/entry.js'
import { type Operator, operatorInWords } from '../evidence/operator.js'
import { RECOVERING } from '../gateway/commit/items.js'
import type { Cause } from '../gateway/delivery/backlog.js'
import type { Gateway } from '../gateway/gateway.js'
import type { PeerStatus } from '../gateway/operations/status.js'
import { waitingFor } from '../gateway/operations/waiting.js'
import { type Context, type Html, spelt } from './html.js'
import { causeIn, countIn, type Query, queryFor } from './query.js'

export const READ_ONLY_NOTE = html`<p class="dim">To redrive or discard, sign in with the role <code>operator</code>.</p>`

/** What the dialog tells the operator before an action that cannot be taken back. */
const CONSEQUENCES = {
  discard: 'This cannot be undone. The ledger records it, and an audit counts it as a loss.',
  redrive:
    'The store has been restored, and a partner has not yet reported which envelopes were erased. A redrive may deliver content that was erased elsewhere. The ledger records it.',
}

export function actionsOnCause(context: Context, peer: PeerStatus, cause: Cause): Html | false {
  if (peer.state === 'removed') return false
  const { count, words } = waitingFor(peer, { cause })
  const what = `${words} parked for ${peer.id} as ${cause.code}`
  const choice = { query: { ...queryFor(cause), ...seen(context, count) }, count, what }
  return row(
    context,
    html`${redrive(peer, choice, cause.code)}${discard(choice)}<span class="dim">Redrive sends them again now. Discard drops them permanently.</span>`,
  )
}

/** For all that waits for a peer that has been removed, parked or not. */
export function actionsOnRemoved(context: Context, peer: PeerStatus): Html {
  const { count, words } = waitingFor(peer)
  const what = `everything that waits for ${peer.id}, ${words}`
  return row(context, discard({ query: { peer: peer.id, ...seen(context, count) }, count, what }))
}

/** Buttons for one envelope. If a link retries it, there is no Redrive, because it cannot go ahead of the others. */
export function actionsOnOne(
  context: Context,
  peer: PeerStatus,
  { digest, messageId }: { digest: string; messageId: string },
  { code, retries }: Partial<Cause>,
): Html {
  const what = `${spelt(messageId)} for ${peer.id}`
  const choice = { query: { peer: peer.id, digest, ...seen(context, 1) }, count: 1, what }
  return html`${!retries && redrive(peer, choice, code)}${discard(choice)}`
}

/**
 * A redrive only queues, so this reports the deliveries since. `before` is the peer's delivered count at the redrive.
 */
export function sinceRedrive({ status }: Context, id: string, before: number): string | undefined {
  const peer = status.peers.find((each) => each.id === id)
  if (!peer) return undefined
  const taken = peer.delivered - before
  const waiting = (['parked', 'queued'] as const).flatMap((state) => {
    const { count, words } = waitingFor(peer, { state })
    return count > 0 ? `${peer.queues ? words : number(count)} ${state}` : []
  })
  const left = `It has ${waiting.join(' and ') || 'nothing waiting'}.`
  if (peer.state === 'down') return `It is down. ${errorsOf(peer)} ${left}`
  // A hub's count of deliveries does not rise when a queue takes an envelope that another consumer has had.
  if (peer.queues) return left
  return `Since then it has taken ${taken > 0 ? `${number(taken)}, counting any new ones` : 'none'}. ${left}`
}

export function errorsOf({ links }: PeerStatus): string {
  return links.flatMap(({ error }) => error?.replace(/\.?$/, '.') ?? []).join(' ')
}

/** The message that the browser shows, and the query that later refreshes send to follow up on the action. */
interface Outcome {
  outcome: string
  follow?: Query
}

type Action = (gateway: Gateway, context: Context, peer: PeerStatus, query: Query) => Promise<Outcome>

export const ACTIONS: Record<string, Action> = {
  async redrive(gateway, { operator }, { id, delivered, state }, query) {
    const count = await gateway.redrive({ peer: id, operator, ...chosenIn(query) })
    const follow = { follow: id, delivered: String(delivered) }
    if (count === 0)
      return { outcome: `Nothing was redriven for ${id}. ${await whatCameFirst(gateway, id, query)}`, follow }
    const envelopes = plural(count, 'envelope')
    if (state !== 'down') return { outcome: `Redrove ${envelopes} for ${id}.`, follow }
    return { outcome: `${id} was down, so ${envelopes} could not be sent at once, and will be tried again.`, follow }
  },

  async discard(gateway, { operator }, { id, state, delivered }, query) {
    const which = { peer: id, state: state === 'removed' ? undefined : ('parked' as const), ...chosenIn(query) }
    const count = await gateway.discard({ ...which, operator }, headsIn(query))
    const done =
      count > 0
        ? `Discarded ${plural(count, 'envelope')} for ${id}. The ledger records it.`
        : `Nothing was discarded for ${id}.`
    if (count > 0 && count >= countIn(query.count)) return { outcome: done }
    const outcome = `${done} ${await whatCameFirst(gateway, id, query, count > 0 ? operator : undefined)}`
    return { outcome, follow: { follow: id, delivered: String(delivered) } }
  },
}

/** Says what became of envelopes between the drawing of a button and its press. It leaves out the discards of `own`. */
async function whatCameFirst(gateway: Gateway, peer: string, query: Query, own?: Operator): Promise<string> {
  const heads = headsIn(query) ?? []
  const isMeant = (entry: EntryOf<'redriven' | 'discarded'>): boolean =>
    entry.to === peer && (!query.digest || entry.digests.includes(query.digest))
  const said = await gateway.each(async (shard, index) =>
    (await Promise.all([shard.latest('redriven'), shard.latest('discarded')]))
      .flatMap(({ entries }) => entries as EntryOf<'redriven' | 'discarded'>[])
      .filter((entry) => entry.seq > (heads[index] ?? 0) && isMeant(entry))
      .filter(({ type, operator }) => type === 'redriven' || !own || operator?.name !== own.name)
      .map(({ type, operator }) => `${type} by ${operator ? operatorInWords(operator) : 'the gateway'}`),
  )
  const what = [...new Set(said.flat())].join(', or ') || 'delivered, erased or expired'
  const which = own ? 'the others were' : countIn(query.count) === 1 ? 'it was' : 'they were'
  return `Before you pressed the button, ${which} ${what}.`
}

function headsIn({ as_of }: Query): number[] | undefined {
  return as_of?.split(',').map(countIn)
}

function chosenIn(query: Query): { digest?: string; cause?: Cause } {
  return { digest: query.digest, cause: query.code === undefined ? undefined : causeIn(query) }
}

/** What the operator saw: how many envelopes, and the head of each shard's ledger then. A discard spares anything newer. */
function seen({ status }: Context, count: number): Record<string, string> {
  return { as_of: status.ledger_heads.join(), count: String(count) }
}

function all(count: number): string {
  return count === 1 ? '' : ` all ${number(count)}`
}

function row({ mayAct }: Context, buttons: Html): Html {
  return mayAct ? html`<div class="row">${buttons}</div>` : READ_ONLY_NOTE
}

/** The envelopes that a button acts on. `what` names them in the dialog's question. */
interface Choice {
  query: Record<string, string>
  count: number
  what: string
}

/** It asks first only during a recovery, when it overrides the wait that keeps erased content from being delivered. */
function redrive({ state }: PeerStatus, choice: Choice, code?: string): Html | false {
  return state !== 'removed' && button('redrive', 'Redrive', choice, code === RECOVERING)
}

function discard(choice: Choice): Html {
  return button('discard', 'Discard', choice, true)
}

function button(action: keyof typeof CONSEQUENCES, verb: string, { query, count, what }: Choice, asks: boolean): Html {
  const dialog =
    asks && html` data-question="${verb} ${what}?" data-consequence="${CONSEQUENCES[action]}" data-verb="${verb}"`
  return html`<button data-key="${action}" data-action="${action}" data-query="${String(new URLSearchParams(query))}"${dialog}>${verb}${all(count)}${asks && '…'}</button>`
}
