// Files the entries that name an operator, in the words of the report. An erasure is filed with its envelope instead.

import { plural } from '../../base/text.js'
import type { Entry } from '../../evidence/entry.js'
import type { EntryContext } from './evidence.js'

export function fileOperatorAction(entry: Entry, { evidence, recorded }: EntryContext): void {
  if (!('operator' in entry) || !entry.operator || entry.type === 'erasure-asked') return
  evidence.operatorActions.add(recorded, { ...recorded, operator: entry.operator, words: wordsFor(entry) })
}

function wordsFor(entry: Exclude<Extract<Entry, { operator?: unknown }>, { type: 'erasure-asked' }>): string {
  switch (entry.type) {
    case 'discarded':
      return `Discarded ${plural(entry.digests.length, 'message')} for ${entry.to}`
    case 'redriven':
      return `Had ${entry.digests.length > 0 ? plural(entry.digests.length, 'message') : 'the waiting messages'} sent to ${entry.to} again`
    case 'pruned':
      return `Removed the gateway's records up to number ${entry.through_seq}, after exporting them`
    case 'exported':
      return `Exported the gateway's records${entry.since ? ` from ${entry.since}` : ''}${entry.until ? ` until ${entry.until}` : ''}`
    case 'clock-confirmed':
      return "Confirmed that the gateway's clock is right"
    case 'queue-deleted':
      return `Deleted the queue ${entry.queue} of ${entry.hub}`
    default:
      return 'Restored the gateway from a backup'
  }
}
