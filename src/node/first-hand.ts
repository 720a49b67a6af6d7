// Tracks the cards that a hub has taken from their owners' own files. A gateway's file may end the keys on those cards,
// but may not add any. The gateway's operator could otherwise add a key of their own, and read what is sealed for it.
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { quote, Refusal } from '../base/refusal.js'
import type { Card } from '../chain/cards.js'
import type { Trust } from '../chain/trust.js'
import { type Bundle, isHubFile } from '../config/partner-cards.js'
import { inFile, readText, writeWhole } from './files.js'
import type { Folder } from './folder.js'

export class FirstHand {
  readonly #file: string
  readonly #text: string
  readonly #ids: string[]
  /** The card in the imported file, if that file has the form that a hub's own folder produces. */
  readonly #own?: Card

  constructor(folder: Folder, bundle: Bundle) {
    this.#file = join(folder.dir, 'first-hand.txt')
    this.#own = isHubFile(bundle) ? bundle[0] : undefined
    const [text, trust] = [existsSync(this.#file) ? readText(this.#file) : undefined, folder.trust()]
    const isKnown = (id: string): boolean => id === this.#own?.id || Boolean(trust.card(id))
    this.#ids = text === undefined ? [] : inFile(this.#file, () => readIds(text, isKnown))
    this.#text = text ?? ''
  }

  /** Takes a card that is about to be trusted, and removes the keys and age keys that did not come from its owner. */
  withOwnersKeysOnly(card: Card, trust: Trust): Card {
    const [isOwn, isListed] = [card.id === this.#own?.id, this.#ids.includes(card.id)]
    const source = isOwn ? !isListed && this.#own : isListed && trust.card(card.id)
    if (!source) return card
    const keys = card.keys.flatMap((key) => {
      const known = source.keys.find(({ public_key }) => public_key === key.public_key)
      return known ? { ...key, age_recipient: known.age_recipient } : []
    })
    return { ...card, keys }
  }

  save(): void {
    if (!this.#own || this.#ids.includes(this.#own.id)) return
    writeWhole(this.#file, `${this.#text.trimEnd()}\n${this.#own.id}\n`.trimStart())
  }
}

/**
 * Reads the identities in the file, which people also edit by hand. An entry that names no known card is an error.
 * Otherwise a typing mistake would silently remove a hub's protection.
 */
function readIds(text: string, isKnown: (id: string) => boolean): string[] {
  const ids = text.split(/\r\n?|\n/).flatMap((line, index) => {
    const entries = line.replace(/#.*/s, '').match(/[^\s,;"']+/g) ?? []
    const unknown = entries.find((entry) => !isKnown(entry.toLowerCase()))
    if (unknown === undefined) return entries.map((entry) => entry.toLowerCase())
    throw new Refusal(
      'invalid-field',
      `Line ${index + 1} has ${quote(unknown)}, which names no card in keys/, so nothing was changed. Correct it, or take that hub's own file with \`stampgate hub trust\`.`,
    )
  })
  if (ids.length > 0) return ids
  throw new Refusal(
    'invalid-field',
    'It lists no hub, so it may have been emptied by mistake. Put its entries back or, if no hub is to be protected, delete it.',
  )
}
