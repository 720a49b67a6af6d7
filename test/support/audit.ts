import { readFileSync } from 'node:fs'
import { Readable } from 'node:stream'
import { sha256 } from '#primitives'
import { canonical } from '../../src/base/json.js'
import { Trust } from '../../src/chain/trust.js'
import { Auditor } from '../../src/cli/audit/auditor.js'
import { hashOfEntry } from '../../src/evidence/entry.js'
import { signStatement } from '../../src/evidence/statement.js'
import { jsonLines } from './environment.js'

/** What verify-chain finds in these texts. Each may be a string, or a list of lines or of records. */
export async function audit(parties, ...files) {
  const findings = []
  const auditor = new Auditor(
    parties instanceof Trust ? parties : new Trust(parties.map(({ card }) => card)),
    (finding) => findings.push(finding),
  )
  for (const [index, file] of files.entries()) {
    const text = Array.isArray(file)
      ? file.map((line) => (typeof line === 'string' ? line : JSON.stringify(line))).join('\n')
      : file
    await auditor.read(`file-${index}`, Readable.from([Buffer.from(text)]))
  }
  auditor.finish()
  const outcomes = auditor.book.sql.all('SELECT outcome, count(*) AS count FROM releases GROUP BY outcome')
  await auditor.close()
  return {
    findings,
    faults: [...new Set(findings.flatMap(({ fault }) => fault?.code ?? []))],
    notices: findings.flatMap(({ notice }) => notice?.code ?? []),
    outcomes: Object.fromEntries(outcomes.map(({ outcome, count }) => [outcome, count])),
  }
}

export const ledgerOf = async (gateway, query) => jsonLines(readFileSync(await gateway.exportTo(query), 'utf8'))

/** What a dishonest gateway would hand over: the entries as `edit` leaves them, chained and signed anew. */
export function rewritten(records, signer, edit) {
  const [opening, ...entries] = structuredClone(records)
  const { signature: _, ...head } = entries.pop()
  let last = { seq: opening.first_seq - 1, hash: opening.prev }
  let terms = opening.terms?.hash
  const chained = (edit(entries) ?? entries).map((old) => {
    const entry = { ...old, seq: last.seq + 1, prev: last.hash, ...(typeof old.terms === 'string' && { terms }) }
    last = { ...entry, hash: hashOfEntry(entry) }
    if (entry.type === 'terms') terms = last.hash
    return last
  })
  const body = { ...head, opening: sha256(canonical(opening)), last_seq: last.seq, hash: last.hash }
  return [opening, ...chained, signStatement('head', body, signer, Date.parse(head.at))]
}
