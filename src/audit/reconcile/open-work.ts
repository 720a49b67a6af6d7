// Checks the opening lines' lists of deliveries and erasures that were unfinished when each export began.
import { plural } from '../../base/text.js'
import { type Doubt, doubt, shortfall } from '../finding.js'
import type { Recorded } from '../read/facts.js'
import { isGateway } from './agreement.js'
import { callRoleIn } from './call-endings.js'
import type { Context } from './context.js'
import { witnessRefused } from './continuity.js'
import { type History, isWaiting } from './history.js'
import type { Ledgers } from './ledgers.js'

/** Work that an earlier export leaves unfinished must be listed in the opening line of each later export in its run. */
export function* openWorkCarried(history: History, context: Context): Generator<Doubt> {
  const { ledgers } = context
  if (history.sharesDigest) return
  const waiting = history.legs.filter(
    (leg) => isWaiting(leg) && leg.arrival?.type === 'admitted' && !callRoleIn(history),
  )
  for (const { first, to } of waiting) {
    const isListed = (part: number): boolean =>
      history.carried.some((fact) => fact.part === part && 'to' in fact && fact.to === to)
    yield* omissions(first, 'deliveries', isListed, ledgers)
  }
  for (const ask of history.requests.filter((fact) => fact.type === 'erasure-asked')) {
    const isAnswered = (peer: string): boolean =>
      history.requests.some((fact) => fact.gateway === ask.gateway && ('to' in fact ? fact.to : fact.by) === peer)
    const isListed = (part: number): boolean =>
      history.carried.some((fact) => fact.part === part && fact.type === ask.type)
    const isOpen = ask.passedTo.some((peer) => isGateway(peer, context) && !isAnswered(peer))
    if (isOpen) yield* omissions(ask, 'erasures', isListed, ledgers)
  }
}

function* omissions(
  begun: Recorded,
  list: 'deliveries' | 'erasures',
  isListed: (part: number) => boolean,
  ledgers: Ledgers,
): Generator<Doubt> {
  for (const { opening, part, file } of ledgers.runOf(begun)?.exports ?? [])
    if (opening.open?.unlisted[list] === 0 && opening.first_seq > Math.ceil(begun.seq) && !isListed(part))
      yield shortfall(
        'open-omitted',
        `${file} leaves out ${list} that an earlier export of ${begun.gateway} shows to have been open at its start. An audit of that file alone would miss them. Ask ${begun.gateway} why.`,
      )
}

export function* doubtsOnOpenings({ ledgers }: Context): Generator<Doubt> {
  for (const { gateway, shards } of ledgers.all)
    for (const { runs, exports } of shards) {
      const newest = exports.reduce((a, b) => (b.head.at > a.head.at ? b : a))
      for (const witness of newest.opening.refused_by ?? []) yield witnessRefused(witness, gateway)
      for (const { first } of runs) {
        const { deliveries = 0, erasures = 0 } = first.opening.open?.unlisted ?? {}
        const overdue = first.opening.open?.overdue ?? 0
        if (overdue > 0)
          yield doubt(
            'erasure-unproven',
            `${first.file} says that ${plural(overdue, 'older message was', 'older messages were')} stored past a deadline in its period. Ask ${gateway} for the export before it, which has the deadlines.`,
            ['erased'],
          )
        const lead = `${first.file} had no room to list`
        const advice = `open at its start. Ask ${gateway} for the export before it.`
        if (deliveries > 0)
          yield doubt('open-unlisted', `${lead} ${plural(deliveries, 'delivery', 'deliveries')} ${advice}`, ['arrived'])
        if (erasures > 0) yield doubt('open-unlisted', `${lead} ${plural(erasures, 'erasure')} ${advice}`, ['erased'])
      }
    }
}

/** The gateways whose exports start in mid-ledger, in a format too old to list the work that was unfinished then. */
export function silentOnOpenWork(ledgers: Ledgers): string[] {
  return ledgers.all
    .filter(({ runs }) => runs.some(({ first, isCurrent }) => isCurrent && first.firstSeq > 1 && !first.opening.open))
    .map(({ gateway }) => gateway)
}
