// Files the unfinished deliveries and erasures that an export's opening line lists, as facts like those of entries.
import type { OpenErasure, OpenWork } from '../../evidence/export.js'
import { askOf, fileConfirmation } from './erasure-check.js'
import type { EntryContext } from './evidence.js'

/** `context.recorded` is the start of the export, and `end` sorts after its last entry. Throws for a forgery. */
export function fileOpenWork({ deliveries, erasures }: OpenWork, context: EntryContext, end: number): void {
  const { evidence, recorded } = context
  for (const { digest, origin, to, call } of deliveries)
    for (const peer of to)
      evidence.addFact({ type: 'carried', ...recorded, digest, origin, to: peer, call, isCarried: true })
  for (const erasure of erasures) fileErasure(erasure, context, end)
}

function fileErasure(erasure: OpenErasure, context: EntryContext, end: number): void {
  const { digest, origin, awaited, confirmations } = erasure
  const { evidence, recorded } = context
  const at = Date.parse(erasure.at)
  if (at < recorded.at) {
    const ask = askOf({ ...erasure, passed_to: awaited.map(({ to }) => to) }, context)
    evidence.addFact({ ...ask, at, isCarried: true })
    for (const { to, code } of awaited)
      if (code)
        evidence.addFact({ type: 'erasure-unconfirmed', ...recorded, digest, origin, to, code, isCarried: true })
  }
  for (const confirmation of confirmations) {
    const via = confirmations.find(({ onward }) => onward.confirmed.includes(confirmation.by))
    const from = awaited.some(({ to }) => to === confirmation.by) ? confirmation.by : (via ?? confirmation).by
    const held = { ...recorded, seq: end, at: Date.parse(confirmation.at), isCarried: true }
    fileConfirmation(confirmation, from, held, evidence)
  }
}
