// What `trace` and `erase` print about a data subject, and about a request to erase one.

import { subjectOrganisationOf, tooManySubjects } from '../envelope/data-subjects.js'
import type { RequestTrace, SubjectTrace } from '../gateway/erasure/data-subjects.js'
import { UNKNOWN_TOPIC } from '../gateway/erasure/forgotten.js'
import { holderLines, requesterInWords } from '../gateway/operations/trace-words.js'
import type { Admin } from './admin.js'
import { columns, plural } from './terminal.js'

const ROLES = { sender: 'sent', recipient: 'received', 'possible-recipient': 'may have received' }

export function subjectTrace(admin: Admin, data_subject?: string): Promise<SubjectTrace> {
  return admin.json('POST', 'data-subjects/trace', {}, { data_subject })
}

/**
 * A partner that copies our bare id onto its answer has named a person of its own, whom our erasure does not cover.
 * That may also be someone else, so only the partner can settle it.
 */
export async function namesakeWarnings(admin: Admin, { data_subject, exchanges }: SubjectTrace): Promise<string[]> {
  const id = data_subject.slice(data_subject.indexOf(':'))
  const warnings: string[] = []
  for (const organisation of new Set(exchanges.map(({ peer }) => subjectOrganisationOf(peer)))) {
    const namesake = organisation + id
    if (namesake === data_subject || tooManySubjects([namesake])) continue
    if ((await subjectTrace(admin, namesake)).exchanges.length > 0)
      warnings.push(
        `There is also data about ${namesake}, which an erasure of ${data_subject} does not cover. If that is the same person, ask ${organisation} to erase ${namesake}.`,
      )
  }
  return warnings
}

export function subjectLines({ data_subject, stored, exchanges, forgotten, requests }: SubjectTrace): string[] {
  const rows = exchanges.map(({ peer, role, count, topic, purpose, first, last }) => [
    peer,
    `${ROLES[role]} ${count}`,
    topic === UNKNOWN_TOPIC ? 'on other topics' : `on ${topic}`,
    purpose ? `for ${JSON.stringify(purpose)}` : 'with no stated purpose',
    first === last ? `at ${first}` : `from ${first} to ${last}`,
  ])
  const unsure = `  The store has lost history, so these peers may have had more data than is listed: ${forgotten.join(', ')}`
  return [
    `${data_subject}: ${plural(stored, 'envelope is', 'envelopes are')} stored here`,
    ...columns(rows, '  '),
    ...(forgotten.length > 0 ? [unsure] : []),
    ...requests.flatMap(requestLines),
  ]
}

export function requestLines({
  request_id,
  by,
  operator,
  published_until,
  erased_at,
  holders,
  proof,
}: RequestTrace): string[] {
  return [
    `Request ${request_id}`,
    `  ${requesterInWords({ by, operator })} asked to erase what was published about a data subject until ${published_until}`,
    erased_at
      ? `  erased here at ${erased_at}`
      : '  NOT yet erased here. If this does not change, run `stampgate erase` again',
    ...holderLines(holders, proof?.confirmations ?? []).map((line) => `    ${line}`),
  ]
}
