// If a partner released an envelope and nobody accepted it, only that partner's ledger shows the loss.
import { patternsOverlap } from '../../envelope/topic.js'
import { type Doubt, doubt } from '../finding.js'
import { ALL_TIME, touches } from '../period.js'
import { type Selection, selectedPeriod } from '../selection.js'
import type { Ledgers } from './ledgers.js'

/** The gateways from which a route took the selected topics in the selected period. */
export function sendersIn(ledgers: Ledgers, selection: Selection): Set<string> {
  const isSelected = (pattern: string): boolean =>
    selection.topic?.some((each) => patternsOverlap(each, pattern)) ?? true
  const senders = new Set<string>()
  for (const { termsChanges } of ledgers.all.flatMap(({ runs }) => runs))
    for (const [index, { at, partnerRoutes }] of termsChanges.entries())
      if (touches(at, termsChanges[index + 1]?.at ?? ALL_TIME.until, selectedPeriod(selection)))
        for (const { from, topics } of partnerRoutes) if (topics.some(isSelected)) senders.add(from)
  return senders
}

export function senderExportMissing(gateway: string): Doubt {
  const message = `${gateway} may send to these parties, and only its own records would show a message that never got through. Ask for its export. If it is not part of this audit, leave out its public keys.`
  return { ...doubt('ledger-not-given', message, ['arrived']), needs: gateway }
}
