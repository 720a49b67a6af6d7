import { resolve } from 'node:path'
import { parseJson } from '../base/json.js'
import { Trust } from '../chain/trust.js'
import { inFile, listFiles, readText } from './files.js'
import { loadedFrom } from './watch.js'

export const CARD_FILES = /\.json$/i

/** The cards in a folder. Each `.json` file holds one card, or a list of them. A client follows their changes. */
export function loadCards(folder: string): Trust {
  const path = resolve(folder)
  return Object.assign(readCards(folder), { reload: loadedFrom([path], () => readCards(path)) })
}

function readCards(folder: string): Trust {
  const trust = new Trust()
  for (const file of listFiles(folder, CARD_FILES))
    for (const card of cardsIn(file)) inFile(file, () => trust.add(card))
  return trust
}

/** The cards in a file, not yet checked. */
export function cardsIn(file: string): unknown[] {
  const text = readText(file)
  return inFile(file, () => [parseJson(text).value].flat())
}
