import { matchesTopic } from '../envelope/topic.js'
import { isInside } from '../sovereignty/places.js'
import type { Residency } from '../sovereignty/residency.js'
import { ALL_TIME, type Period } from './period.js'
import type { Header } from './read/facts.js'

/** What the answers, the rows and the report are about. It never narrows what is checked. */
export interface Selection extends Partial<Period> {
  /** Also takes envelopes whose residency lies inside this one. */
  residency?: Residency
  /** Topic patterns. */
  topic?: string[]
}

export function selectedPeriod({ since = ALL_TIME.since, until = ALL_TIME.until }: Selection): Period {
  return { since, until }
}

/** An envelope without a header is selected only if the selection names no residency and no topic. */
export function selectsHeader({ residency, topic }: Selection, header: Header | undefined): boolean {
  if (!header) return !residency && !topic
  return isInside(header.policy.residency, residency ?? 'any') && (!topic || matchesTopic(topic, header.topic))
}
