// The cards that an audit trusts: the auditor's own, with every version that their roots have signed and that an export
// carries. The exports are searched first, so that a revocation in the last one counts in the first one too.
import { createReadStream, statSync } from 'node:fs'
import { records } from '../audit/read/records.js'
import { canonical, decodeText, isObject, parseJson } from '../base/json.js'
import { attempt, Refusal } from '../base/refusal.js'
import { cardOfMember, directoryIn } from '../chain/directory.js'
import { readDocument, type SignedDocument } from '../chain/document.js'
import { follow } from '../chain/following.js'
import { Holdings } from '../chain/holdings.js'
import { rootOf } from '../chain/roots.js'
import { Trust } from '../chain/trust.js'
import { MAX_ENCODED_BYTES } from '../envelope/decode.js'
import { type AuditFile, inputOf } from './audit-input.js'

interface ExportedVersion {
  document: SignedDocument
  at: number
  /** The export that carries it: whose it is, and when it ends. */
  gateway: unknown
  until: number
}

type ExportInfo = Pick<ExportedVersion, 'gateway' | 'until'>

/** Also returns the files to read, because the start of a stream has been consumed. */
export async function withCarriedCards(
  given: Trust,
  files: AuditFile[],
  directory?: SignedDocument,
): Promise<{ trust: Trust; files: AuditFile[] }> {
  if (!directory && !given.cards.some(rootOf)) return { trust: given, files }
  const carried: ExportedVersion[] = []
  const unread: AuditFile[] = []
  for (const file of files) {
    const [searched, whole] = isRereadable(file)
      ? [file, file]
      : await withStartOf(typeof file === 'string' ? { name: file, stream: createReadStream(file) } : file)
    unread.push(whole)
    for (const each of await versionsInFile(searched)) carried.push(each)
  }
  const versions = inOrder(carried)
  const holdings = new Holdings(directory ? withMembers(given, directory, versions) : given)
  for (const { document, at } of versions) holdings.takeValid([document], at)
  return { trust: follow(holdings).trust, files: unread }
}

/**
 * Sorts the versions into the order in which they apply, and gives each the time from which it counts. A gateway could
 * sign a version just for the audit, to end or redate a key that its partners accepted. So a version that only its
 * owner's export has comes last, and counts from the end of those partners' exports.
 */
function inOrder(carried: ExportedVersion[]): ExportedVersion[] {
  const isOwn = ({ document, gateway }: ExportedVersion): boolean => gateway === document.id || gateway === undefined
  const followedUntil = new Map<string, number>()
  for (const { document, until } of carried.filter((each) => !isOwn(each)))
    followedUntil.set(document.id, Math.max(until, followedUntil.get(document.id) ?? 0))

  const versions = new Map<string, ExportedVersion>()
  for (const each of carried.toSorted((a, b) => Number(isOwn(a)) - Number(isOwn(b)))) {
    const name = canonical(each.document)
    const first = versions.get(name) ?? each
    // Each gateway used the previous version until it accepted this one, so the latest time counts.
    const at = Math.max(first.at, each.at, isOwn(first) ? (followedUntil.get(each.document.id) ?? 0) : 0)
    versions.set(name, { ...first, at })
  }
  return [...versions.values()].sort(
    (a, b) => Number(isOwn(a)) - Number(isOwn(b)) || a.document.version - b.document.version,
  )
}

/**
 * Adds the directory's members whose cards are in an export. Other members are left out, because the audit expects an
 * export for each card.
 */
function withMembers(given: Trust, directory: SignedDocument, versions: ExportedVersion[]): Trust {
  const { members } = directoryIn(directory)
  const ids = new Set(versions.map(({ document }) => document.id).filter((id) => !given.card(id)))
  const listed = [...ids].flatMap((id) => members.get(id) ?? [])
  return new Trust([...given.cards, ...listed.map(cardOfMember)], given.learnedAt)
}

/** The audit itself reports whatever cannot be read. */
async function versionsInFile(file: AuditFile): Promise<ExportedVersion[]> {
  const found: ExportedVersion[] = []
  let carrier: ExportInfo = { gateway: undefined, until: 0 }
  const search = async (chunks: AsyncIterable<Buffer>): Promise<void> => {
    for await (const batch of records(chunks))
      for (const { bytes } of batch) {
        if (bytes instanceof Refusal || !(bytes.includes('"document"') || bytes.includes('"export"'))) continue
        const record = attempt(() => parseJson(decodeText(bytes)).value)
        if (!isObject(record)) continue
        if (record.type === 'export') carrier = { gateway: record.gateway, until: timeIn(record.until) }
        found.push(...versionsInRecord(record, carrier))
      }
  }
  await inputOf(file)
    .read(search)
    .catch((error: unknown) => error instanceof Refusal || Promise.reject(error))
  return found
}

/** A `document` entry has one version, and an opening line lists several in the same form. */
function versionsInRecord(record: Record<string, unknown>, carrier: ExportInfo): ExportedVersion[] {
  return (Array.isArray(record.documents) ? record.documents : [record]).filter(isObject).flatMap((each) => {
    const document = attempt(() => readDocument(each.document))
    return document instanceof Refusal || document.type !== 'cards' ? [] : { document, at: timeIn(each.at), ...carrier }
  })
}

function timeIn(value: unknown): number {
  return (typeof value === 'string' && Date.parse(value)) || 0
}

/**
 * Whether the file can be read twice. A path may name a pipe, which cannot. If `stat` fails, the audit reports that
 * later.
 */
function isRereadable(file: AuditFile): boolean {
  try {
    if (typeof file !== 'string') return false
    const stats = statSync(file)
    return stats.isFile() || stats.isDirectory()
  } catch {
    return true
  }
}

/** A stream can be read only once, so only as much as can hold its opening line is searched. */
async function withStartOf({
  name,
  stream,
}: Exclude<AuditFile, string>): Promise<[start: AuditFile, whole: AuditFile]> {
  const source = (async function* () {
    yield* stream
  })()
  const start: (Uint8Array | string)[] = []
  for (let size = 0; size < MAX_ENCODED_BYTES.json; ) {
    const next = await source.next()
    if (next.done) break
    start.push(next.value)
    size += next.value.length
    // Anything but an export or a gzipped file may be a subscription, whose envelopes are checked as they come.
    const first = Buffer.from(start[0] ?? '')
    if (first[0] !== 0x1f && !first.subarray(0, 64).includes('"export"')) break
  }
  async function* chunks(rest?: AsyncIterable<Uint8Array | string>): AsyncGenerator<Uint8Array | string> {
    yield* start
    if (rest) yield* rest
  }
  return [
    { name, stream: chunks() },
    { name, stream: chunks(source) },
  ]
}
