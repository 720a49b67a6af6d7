import { resolve } from 'node:path'
import { isObject, parseJson } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { readCard } from '../chain/cards.js'
import { follow } from '../chain/following.js'
import { Holdings } from '../chain/holdings.js'
import { Trust } from '../chain/trust.js'
import type { Bundle } from '../config/partner-cards.js'
import { inFile, listFiles, parseFile } from './files.js'
import { documentsIn } from './signed-files.js'
import { loadedFrom } from './watch.js'

export const CARD_FILES = /\.json$/i

/** The cards in a folder, with the signed versions that a gateway has put beside them. A client follows their changes. */
export function loadCards(folder: string): Trust {
  const path = resolve(folder)
  return Object.assign(newestCards(folder), { reload: loadedFrom([path], () => newestCards(path)) })
}

function newestCards(folder: string): Trust {
  const holdings = new Holdings(readCards(folder))
  holdings.takeValid(documentsIn(folder), 0)
  return follow(holdings, { guardsSealing: true }).trust
}

/** Each `.json` file holds one card, or a list of them. */
export function readCards(folder: string): Trust {
  const trust = new Trust()
  for (const file of listFiles(folder, CARD_FILES))
    for (const card of cardsIn(file)) inFile(file, () => trust.add(card))
  return trust
}

/** The cards in a file, not yet checked. */
export function cardsIn(file: string): unknown[] {
  return parseFile(file, (text) => [parseJson(text).value].flat())
}

export function readBundle(file: string): Bundle {
  const values = cardsIn(file)
  return inFile(file, () => {
    if (isObject(values[0]) && values[0].type === 'directory')
      throw new Refusal(
        'invalid-field',
        "It is a federation's directory, not a card file. Run `stampgate join` with it, and then `stampgate peer add ID`.",
      )
    const [first, ...rest] = values.map(readCard)
    if (!first || new Set([first, ...rest].map(({ id }) => id)).size <= rest.length)
      throw new Refusal(
        'invalid-field',
        'It must list each card once. Ask your partner for the output of `stampgate card`.',
      )
    return [first, ...rest]
  })
}
