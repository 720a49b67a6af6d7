// Whether an envelope was sealed. Its payload type is content, so only the envelope itself proves that.
import type { Remark } from '../finding.js'
import { subjectOf } from '../read/facts.js'
import { failArrival } from './context.js'
import type { History } from './history.js'

/** The saved envelope decides, if there is one. Otherwise every ledger that has the envelope must mark it as sealed. */
export function wasSealed(history: History): boolean {
  if (!history.arrivals.some(({ sealed }) => sealed)) return false
  const entries = history.arrivals.filter(({ type }) => type !== 'saved')
  return shownBySaved(history) ?? (entries.length > 0 && entries.every(({ sealed }) => sealed))
}

/** Release 0.1.0 never marks an envelope as sealed. So a missing mark leaves the question open, and is not a fault. */
export function* sealsAgreed(history: History): Generator<Remark> {
  const marked = history.arrivals.filter(({ type, sealed }) => sealed && type !== 'saved')
  if (!marked[0] || wasSealed(history)) return
  if (shownBySaved(history) === false)
    for (const arrival of marked)
      yield failArrival(arrival, {
        code: 'seal-misrecorded',
        message: `${arrival.gateway} records it as sealed, and the saved envelope is not. Ask it why.`,
      })
  else {
    const other = history.arrivals.find(({ type, sealed }) => !sealed && type !== 'saved')
    const message = `${marked[0].gateway} records it as sealed, and ${other?.gateway} does not, so it counts as plaintext. Add the saved envelope to show which is true.`
    yield { position: marked[0], about: subjectOf(marked[0]), notice: { code: 'seal-disputed', message } }
  }
}

function shownBySaved({ arrivals }: History): boolean | undefined {
  return arrivals.find(({ type, authentic, sealed }) => type === 'saved' && authentic && sealed !== undefined)?.sealed
}
