import { readFileSync } from 'node:fs'
import { sha256 } from '#primitives'
import { canonical } from '../../src/base/json.js'
import { Trust } from '../../src/chain/trust.js'
import { lastIn, newTree, readCheckpoint, readOrigin, signCheckpoint } from '../../src/evidence/checkpoint.js'
import { hashOfEntry } from '../../src/evidence/entry.js'
import { grow, rootOf } from '../../src/evidence/merkle.js'
import { writeNote } from '../../src/evidence/note.js'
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
    witnessed: result.witnessed,
    calls: result.calls,
    /** To the three questions, in order. */
    answers: Object.values(result.answers).map(({ answer }) => answer),
    texts: Object.values(result.answers).map(({ text }) => text),
    open: Object.values(result.answers).flatMap(({ open }) => open),
    report: result.report,
    record: result.record,
    findings,
    faults: distinct('fault'),
    shortfalls: distinct('shortfall'),
    notices: findings.flatMap(({ notice }) => notice?.code ?? []),
    rows,
    outcomes,
  }
}

export const ledgerOf = async (gateway, query) => jsonLines(readFileSync(await gateway.exportTo(query), 'utf8'))

/**
 * What a dishonest gateway would hand over: the entries and the opening as `edit` leaves them, chained and signed anew,
 * without the cosignatures on what has changed.
 */
export function rewritten(records, signer, edit, { keepsCosignatures = false } = {}) {
  const [opening, ...entries] = structuredClone(records)
  const { signature: _, ...head } = entries.pop()
  const edited = edit(entries, opening) ?? entries
  let last = { seq: opening.first_seq - 1, hash: opening.prev }
  let terms = opening.terms?.hash
  const hashes = new Map(records.map(({ seq, hash }) => [seq, hash]))
  let changedFrom = Number.POSITIVE_INFINITY
  const chained = edited.flatMap((old) => {
    if (old.type === 'witnessed' && !keepsCosignatures && lastIn(readCheckpoint(old.checkpoint)) >= changedFrom)
      return []
    const entry = { ...old, seq: last.seq + 1, prev: last.hash, ...(typeof old.terms === 'string' && { terms }) }
    last = { ...entry, hash: hashOfEntry(entry) }
    if (entry.type === 'terms') terms = last.hash
    if (last.hash !== hashes.get(last.seq)) changedFrom = Math.min(changedFrom, last.seq)
    return last
  })
  Object.assign(opening, treeMembers(opening, chained, signer))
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
  const signed = signStatement('head', body, signer, Math.max(Date.parse(head.at), Date.parse(until)))
  return JSON.parse(JSON.stringify([opening, ...chained, signed]))
}

/** An opening's tree stays if it still fits, and otherwise the first entry begins one. */
function treeMembers({ version, gateway, shard, first_seq, tree: before }, entries, signer) {
  const members = { tree: undefined, checkpoint: undefined, ties: undefined }
  if (version === 1) return members
  let tree = before && { ...structuredClone(before), ...readOrigin(before.origin) }
  if (tree?.shard === shard && lastIn(tree) === first_seq - 1) members.tree = before
  else tree = undefined
  for (const entry of entries) {
    if (!tree || entry.type === 'restored') tree = newTree(entry)
    grow(tree, entry.hash)
  }
  const head = tree && { size: tree.size, root: rootOf(tree.frontier) }
  return { ...members, checkpoint: tree && writeNote(signCheckpoint({ ...tree, gateway, shard }, head, signer)) }
}
