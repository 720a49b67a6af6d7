// Signed documents as files. Those in keys/ end in `.signed`, which earlier releases ignore.
import { existsSync, mkdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { isObject, parseJson } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { MAX_SWAP_BYTES, readDocument, type SignedDocument } from '../chain/document.js'
import { nameOf } from '../chain/holdings.js'
import { fileTooLarge } from '../client/documents.js'
import { fileName, inFile, listFiles, parseFile, writeWhole } from './files.js'

export function documentsIn(keysDir: string): SignedDocument[] {
  return existsSync(keysDir) ? listFiles(keysDir, /\.signed$/i).map(readDocumentFile) : []
}

export function readDocumentFile(file: string): SignedDocument {
  inFile(file, () => {
    if (statSync(file).size > MAX_SWAP_BYTES) throw fileTooLarge()
  })
  return parseFile(file, (text) => {
    const { value } = parseJson(text)
    if (isObject(value) && 'signature' in value) return readDocument(value)
    throw new Refusal(
      'document-invalid',
      'It is not a signed document. A directory is what `stampgate federation sign` writes.',
    )
  })
}

export function keepDocument(dir: string, document: SignedDocument): void {
  inFile(dir, () => mkdirSync(dir, { recursive: true }))
  writeWhole(join(dir, `${fileName(nameOf(document))}.signed`), documentText(document))
}

/** Each card or member gets a line of its own, so that two versions can be compared. */
export function documentText(document: SignedDocument): string {
  return `${JSON.stringify(document).replaceAll('{"id":', '\n{"id":')}\n`
}
