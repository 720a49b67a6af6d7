import { parseJson } from '../base/json.js'
import { Trust } from '../chain/trust.js'
import { inFile, listFiles, readText } from './files.js'

export const CARD_FILES = /\.json$/i

/** The cards in a folder. Each `.json` file holds one card, or a list of them. */
export function loadCards(folder: string): Trust {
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
