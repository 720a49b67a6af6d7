// What someone who can read a gateway's data/ finds there.
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import Database from 'libsql'
import { sha256 } from '#primitives'
import { canonical } from '../../src/base/json.js'
import { contentHash } from '../../src/envelope/stamped/signing.js'
import { StoreKey } from '../../src/store/store-key.js'
import { readableIn, STORE_KEY } from './postgres.js'

const filesIn = (dir) =>
  readdirSync(dir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))

/** Every value in every table of one of workerd's files, and its content decrypted. */
function rowsIn(file, key) {
  const database = new Database(file)
  const all = (query) => database.prepare(query).raw().all().flat()
  const tables = all("SELECT name FROM sqlite_master WHERE type = 'table'")
  const values = tables.flatMap((table) => all(`SELECT * FROM "${table}"`))
  const contents = tables.includes('content_rows') ? database.prepare('SELECT first, body FROM content_rows').all() : []
  values.push(...contents.map(({ first, body }) => key.decrypt(Buffer.from(body), `content ${first}`)))
  database.close()
  return Buffer.concat(values.map((value) => Buffer.from(value && typeof value === 'object' ? value : String(value))))
}

/** Those of `needles` that are in a file below `dir`. */
export function foundIn(dir, needles) {
  return among(
    filesIn(dir).map((file) => readFileSync(file)),
    needles,
  )
}

/**
 * The same for a gateway, by someone who has its store key too. The journals and free pages of a Worker and of
 * PostgreSQL are not the gateway's, so there only the rows count.
 */
export function foundInStore({ runtime, store, folder }, needles) {
  if (store && (existsSync(folder.movedFile) || !existsSync(folder.storeFile(0))))
    return among([...filesIn(folder.dataDir).map((file) => readFileSync(file)), readableIn(store)], needles)
  if (runtime !== 'workerd') return foundIn(folder.dataDir, needles)
  const objects = filesIn(folder.dataDir).filter((file) => /[0-9a-f]{64}\.sqlite$/.test(file))
  return among(
    objects.map((file) => rowsIn(file, new StoreKey(STORE_KEY))),
    needles,
  )
}

const among = (haystacks, needles) => needles.filter((needle) => haystacks.some((bytes) => bytes.includes(needle)))

/** A text whose length is a multiple of three, as it is and as the start of a payload in base64. */
export const formsOfText = (text) => [text, Buffer.from(text).toString('base64')]

/** The first six bytes of a hash: raw, which is also how SQLite stores them as a number, in hex and in base64. */
export function formsOfHash(hex) {
  const start = Buffer.from(hex, 'hex').subarray(0, 6)
  return [start, start.toString('hex'), start.toString('base64')]
}

/** The hashes that confirm a guess at an unsigned envelope. The first is the fingerprint that 0.1.0 stored. */
export function unsaltedHashes(envelope) {
  const content = contentHash(envelope)
  const { sovereignty, derived_from, payload } = envelope
  return [
    sha256(canonical({ content, sovereignty, derived_from })),
    content,
    sha256(JSON.stringify(envelope)),
    sha256(Buffer.from(payload, 'base64')),
  ]
}
