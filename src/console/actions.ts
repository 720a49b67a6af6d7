// The redrive and discard buttons: their markup, their actions, and the message that reports the outcome.
import { html } from 'hono/html'
import { number, plural } from '../base/text.js'
import type { Cause } from '../gateway/delivery/backlog.js'
import type { Gateway } from '../gateway/gateway.js'
import type { PeerStatus } from '../gateway/operations/status.js'
import { waitingFor } from '../gateway/operations/waiting.js'
import { type Context, type Html, spelt } from './html.js'
import { causeIn, countIn, type Query, queryFor } from './query.js'

export const READ_ONLY_NOTE = html`<p class="dim">To redrive or discard, sign in with the role <code>operator</code>.</p>`

export function actionsOnCause(context: Context, peer: PeerStatus, cause: Cause): Html | false {
  if (peer.state === 'removed') return false
  const { count, words } = waitingFor(peer, { cause })
  const question = `Discard ${words} parked for ${peer.id} as ${cause.code}?`
  return row(
    context,
    html`${redrive(peer, queryFor(cause), `Redrive${all(count)}`)}${discard({ ...queryFor(cause), as_of: asOf(context) }, `Discard${all(count)}…`, question)}<span class="dim">Redrive sends them again now. Discard gives them up for good.</span>`,
  )
}

/** For all that waits for a peer that has been removed, parked or not. */
export function actionsOnRemoved(context: Context, peer: PeerStatus): Html {
  const { count, words } = waitingFor(peer)
  const question = `Discard all that waits for ${peer.id}, ${words}?`
  return row(context, discard({ peer: peer.id, as_of: asOf(context) }, `Discard${all(count)}…`, question))
}

/**
 * Buttons for one envelope. If a link retries it, there is no Redrive: it would only be parked again behind the others.
 */
export function actionsOnOne(
  peer: PeerStatus,
  { digest, messageId }: { digest: string; messageId: string },
  retries: boolean,
): Html {
  const question = `Discard ${spelt(messageId)} for ${peer.id}?`
  return html`${!retries && redrive(peer, { digest }, 'Redrive')}${discard({ peer: peer.id, digest }, 'Discard…', question)}`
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
  // A hub's count of deliveries does not rise when a queue takes an envelope that another consumer has had.
  if (peer.queues) return left
  return `Since then it has taken ${taken > 0 ? `${number(taken)}, counting any new ones` : 'none'}. ${left}`
}

/** The message that the browser shows, and the query that later refreshes send to follow up on the action. */
interface Outcome {
  outcome: string
  follow?: Query
}

type Action = (gateway: Gateway, context: Context, peer: PeerStatus, query: Query) => Promise<Outcome>

export const ACTIONS: Record<string, Action> = {
  async redrive(gateway, { operator }, { id, delivered }, query) {
    const count = await gateway.redrive({ peer: id, operator, ...chosenIn(query) })
    if (count === 0) return { outcome: `Nothing was left to redrive for ${id}.` }
    return {
      outcome: `Redrove ${plural(count, 'envelope')} for ${id}.`,
      follow: { follow: id, delivered: String(delivered) },
    }
  },

  async discard(gateway, { operator }, { id, state }, query) {
    const which = { peer: id, state: state === 'removed' ? undefined : ('parked' as const), ...chosenIn(query) }
    const count = await gateway.discard({ ...which, operator }, query.as_of?.split(',').map(countIn))
    if (count === 0) return { outcome: `Nothing was left to discard for ${id}.` }
    return { outcome: `Discarded ${plural(count, 'envelope')} for ${id}. The ledger records it.` }
  },
}

function chosenIn(query: Query): { digest?: string; cause?: Cause } {
  return { digest: query.digest, cause: query.code === undefined ? undefined : causeIn(query) }
}

/** The head of each shard's ledger when the counts were read. A discard spares anything newer. */
function asOf({ status }: Context): string {
  return status.ledger_heads.join()
}

function all(count: number): string {
  return count === 1 ? '' : ` all ${number(count)}`
}

function row({ mayAct }: Context, buttons: Html): Html {
  return mayAct ? html`<div class="row">${buttons}</div>` : READ_ONLY_NOTE
}

function redrive({ id, state }: PeerStatus, which: Record<string, string>, label: string): Html | false {
  return state !== 'removed' && button('redrive', { peer: id, ...which }, label)
}

function discard(which: Record<string, string>, label: string, question: string): Html {
  return button('discard', which, label, question)
}

function button(action: string, query: Record<string, string>, label: string, question = ''): Html {
  return html`<button data-key="${action}" data-action="${action}" data-query="${String(new URLSearchParams(query))}" data-question="${question}">${label}</button>`
}
