import { readFileSync } from 'node:fs'
import { sha256 } from '#primitives'
import { canonical } from '../../src/base/json.js'
import { Trust } from '../../src/chain/trust.js'
import { hashOfEntry } from '../../src/evidence/entry.js'
import { signStatement } from '../../src/evidence/statement.js'
import { audit as auditFiles } from '../../src/node/index.js'
import { jsonLines } from './environment.js'

export const textOf = (file) =>
  Array.isArray(file) ? file.map((line) => (typeof line === 'string' ? line : JSON.stringify(line))).join('\n') : file

/** What verify-chain finds in these texts. Each may be a string, or a list of lines or of records. */
export const audit = (parties, ...files) => auditWith({}, parties, ...files)

export async function auditWith(options, parties, ...files) {
  const findings = []
  const result = await auditFiles({
    ...options,
    cards: parties instanceof Trust ? parties : parties.map(({ card }) => card),
    files: files.map((file, index) => ({ name: `file-${index}`, stream: [textOf(file)] })),
    onFinding: (finding) => findings.push(finding),
  })
  const rows = [...result.rows()]
  result.close()
  const outcomes = {}
  for (const { to, outcome } of rows) if (to && outcome !== 'saved') outcomes[outcome] = (outcomes[outcome] ?? 0) + 1
  const distinct = (sort) => [...new Set(findings.flatMap((finding) => finding[sort]?.code ?? []))]
  return {
    status: result.status,
    period: result.period,
    /** To the three questions, in order. */
    answers: Object.values(result.answers).map(({ answer }) => answer),
    report: result.report,
    findings,
    faults: distinct('fault'),
    shortfalls: distinct('shortfall'),
    notices: findings.flatMap(({ notice }) => notice?.code ?? []),
    rows,
    outcomes,
  }
}

export const ledgerOf = async (gateway, query) => jsonLines(readFileSync(await gateway.exportTo(query), 'utf8'))

/** What a dishonest gateway would hand over: the entries and the opening as `edit` leaves them, chained and signed anew. */
export function rewritten(records, signer, edit) {
  const [opening, ...entries] = structuredClone(records)
  const { signature: _, ...head } = entries.pop()
  const edited = edit(entries, opening) ?? entries
  let last = { seq: opening.first_seq - 1, hash: opening.prev }
  let terms = opening.terms?.hash
  const chained = edited.map((old) => {
    const entry = { ...old, seq: last.seq + 1, prev: last.hash, ...(typeof old.terms === 'string' && { terms }) }
    last = { ...entry, hash: hashOfEntry(entry) }
    if (entry.type === 'terms') terms = last.hash
    return last
  })
  const { shard, since, until, first_seq } = opening
  const body = {
    ...head,
    shard,
    since,
    until,
    first_seq,
    opening: sha256(canonical(opening)),
    last_seq: last.seq,
    hash: last.hash,
  }
  return [opening, ...chained, signStatement('head', body, signer, Math.max(Date.parse(head.at), Date.parse(until)))]
}
