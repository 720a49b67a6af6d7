// The cards that an audit trusts: the auditor's own, with every version that their roots have signed and that an export
// carries. The exports are searched first, so that a revocation in the last one counts in the first one too.
import { createReadStream, statSync } from 'node:fs'
import { records } from '../audit/read/records.js'
import { decodeText, isObject, parseJson } from '../base/json.js'
import { attempt, Refusal } from '../base/refusal.js'
import { cardOfMember, directoryIn } from '../chain/directory.js'
import { readDocument, type SignedDocument } from '../chain/document.js'
import { follow } from '../chain/following.js'
import { Holdings } from '../chain/holdings.js'
import { rootOf } from '../chain/roots.js'
import { Trust } from '../chain/trust.js'
import { MAX_ENCODED_BYTES } from '../envelope/decode.js'
import { type AuditFile, inputOf } from './audit-input.js'

interface Carried {
  document: SignedDocument
  at: number
}

/** Also returns the files to read, because the start of a stream has been consumed. */
export async function withCarriedCards(
  given: Trust,
  files: AuditFile[],
  directory?: SignedDocument,
): Promise<{ trust: Trust; files: AuditFile[] }> {
  if (!directory && !given.cards.some(rootOf)) return { trust: given, files }
  const carried = new Map<string, Carried>()
  const unread: AuditFile[] = []
  for (const file of files) {
    const [searched, whole] = isRereadable(file)
      ? [file, file]
      : await withStartOf(typeof file === 'string' ? { name: file, stream: createReadStream(file) } : file)
    unread.push(whole)
    // Each gateway used the version before until it had taken this one, so the latest time counts.
    for (const each of await carriedIn(searched)) {
      const name = JSON.stringify(each.document)
      if (each.at >= (carried.get(name)?.at ?? 0)) carried.set(name, each)
    }
  }
  const versions = [...carried.values()].sort((a, b) => a.document.version - b.document.version)
  const holdings = new Holdings(directory ? withMembers(given, directory, versions) : given)
  for (const { document, at } of versions) holdings.takeValid([document], at)
  return { trust: follow(holdings).trust, files: unread }
}

/** Only the members whose cards are carried, since a card in the audit means that its export is expected. */
function withMembers(given: Trust, directory: SignedDocument, versions: Carried[]): Trust {
  const { members } = directoryIn(directory)
  const ids = new Set(versions.map(({ document }) => document.id).filter((id) => !given.card(id)))
  const listed = [...ids].flatMap((id) => members.get(id) ?? [])
  return new Trust([...given.cards, ...listed.map(cardOfMember)], given.learnedAt)
}

/** The audit itself reports whatever cannot be read. */
async function carriedIn(file: AuditFile): Promise<Carried[]> {
  const found: Carried[] = []
  const search = async (chunks: AsyncIterable<Buffer>): Promise<void> => {
    for await (const batch of records(chunks))
      for (const { bytes } of batch)
        if (!(bytes instanceof Refusal) && bytes.includes('"document"')) found.push(...carriedBy(bytes))
  }
  await inputOf(file)
    .read(search)
    .catch((error: unknown) => error instanceof Refusal || Promise.reject(error))
  return found
}

/** A `document` entry has one version, and an opening line lists several in the same form. */
function carriedBy(line: Buffer): Carried[] {
  const record = attempt(() => parseJson(decodeText(line)).value)
  if (!isObject(record)) return []
  return (Array.isArray(record.documents) ? record.documents : [record]).filter(isObject).flatMap((each) => {
    const document = attempt(() => readDocument(each.document))
    return document instanceof Refusal || document.type !== 'cards'
      ? []
      : { document, at: Date.parse(String(each.at)) || 0 }
  })
}

/** A path may be a pipe. If it cannot be looked at, the audit says why. */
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
