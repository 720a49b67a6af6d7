// What a gateway says of itself and of an envelope is no better than what happened.
import { hasTwin, mayForgetErasure, mayKeepCopy } from '../model/excuses.js'
import { pathTo } from '../model/flow.js'
import type { Message } from '../model/history.js'
import type { Gateway } from '../parties/gateway.js'
import type { World } from '../world.js'

/** The part of an answer from /admin/trace that is judged. */
interface Trace {
  status: string
  digest: string
  from: string[]
  destinations: { peer: string; queue?: string; state: string }[]
  erasure?: { by: string; holders: { peer: string; state: string }[] }
}

export async function checkTraces({ history }: World, gateway: Gateway, message: Message): Promise<void> {
  if (!message.id || hasTwin(history, message)) return
  const answer = await gateway.json<{ traces: Trace[] }>('GET', `/admin/trace?message_id=${message.id}`)
  const sender = pathTo(message.flow, gateway.id).at(-2) ?? message.publisher
  const trace = answer?.traces.find(({ status, from }) => status === 'accepted' && from.includes(sender))
  const says = `the trace of envelope ${message.number} at ${gateway.id} says`
  for (const { peer, queue, state } of trace?.destinations ?? []) {
    const [party, had] = queue ? [`${peer}/${queue}`, history.stored] : [peer, history.arrivals]
    if (state === 'delivered' && !had.get(party)?.has(message.number))
      history.violate(7, `${says} that it was delivered to ${party}, which never had it`)
  }

  if (!trace?.erasure) return
  const isRightful = message.erasures.some((each) => pathTo(message.flow, gateway.id).includes(each.gateway))
  if (!isRightful)
    history.violate(5, `${says} that ${trace.erasure.by} had it erased, and nobody with the right had asked`)
  for (const { peer, state } of trace.erasure.holders) {
    const isExcused = mayKeepCopy(history, message, peer) || mayForgetErasure(history, message, gateway.id)
    if (state === 'told' && message.heldAt.has(peer) && !isExcused)
      history.violate(7, `${says} that ${peer} was told of its erasure, and that hub still has its copy`)
    // A worker may still be storing the envelope when another acknowledges the notice. The notice is then repeated.
    for (const { consumer } of history.queues.filter(({ terms }) => state === 'told' && terms.hub === peer))
      if (
        message.heldAt.has(consumer) &&
        !message.toldAt.has(consumer) &&
        !isExcused &&
        !mayKeepCopy(history, message, consumer)
      )
        history.violate(7, `${says} that ${peer} was told of its erasure, and ${consumer} was not`)
    const wasAsked =
      message.requests.some(({ to }) => to === peer) ||
      message.erasedAt.has(peer) ||
      history.askedToErase.has(`${peer} ${message.digest}`)
    if (state === 'confirmed' && message.flow.way.includes(peer) && !wasAsked)
      history.violate(7, `${says} that ${peer} has confirmed an erasure that it was never asked for`)
  }
}

/** For a moment at which the gateway certainly cannot admit an envelope. */
export async function checkReadiness({ history }: World, gateway: Gateway, obstacle: string): Promise<void> {
  const { status } = await gateway.admin('GET', '/readyz')
  if (status === 200) history.violate(7, `${gateway.id} says that it is ready while ${obstacle}`)
}

/** For a gateway that has been stopped since `since`, which is longer ago than any partner waits for a sign of life. */
export async function checkSeenAsDown(world: World, stopped: Gateway, since: number): Promise<void> {
  const { history } = world
  for (const partner of world.partnersOf(stopped)) {
    const status = await partner.json<{ peers: { id: string; state: string }[] }>('GET', '/admin/status')
    const wasBlind = history.episodesOf(['down', 'frozen', 'clock', 'store'], [partner.id], since).length > 0
    if (!wasBlind && status?.peers.find(({ id }) => id === stopped.id)?.state === 'up')
      history.violate(7, `${partner.id} says that ${stopped.id} is up, which stopped long ago`)
  }
}
