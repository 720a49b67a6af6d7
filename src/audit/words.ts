// Formats counts, durations, places, ids and ranges of ledger entries.

import { iso31661 } from 'iso-3166/1.js'
import { escaped, number, plural } from '../base/text.js'
import { reasonFor } from '../evidence/reasons.js'
import { placesIn } from '../sovereignty/places.js'

const UNITS: [ms: number, name: string][] = [
  [86_400_000, 'day'],
  [3_600_000, 'hour'],
  [60_000, 'minute'],
]

const PLACE_NAMES = new Map([
  ...iso31661.map(({ alpha2, name }): [string, string] => [alpha2, name]),
  ['GB', 'United Kingdom'],
  ['NL', 'Netherlands'],
  ['US', 'United States'],
  ['EU', 'European Union'],
  ['EEA', 'European Economic Area'],
  ['any', 'anywhere'],
])

/** Plain wording for the reasons that can cause a loss, where the explanation for operators has a technical term. */
const PLAIN_REASONS = new Map(
  Object.entries({
    'attempts-exhausted': 'the application failed on it at every attempt',
    'at-outside-freshness': 'a signature was too old or too new',
    'broker-refused': 'the application would not take it',
    'location-mismatch': 'a signature named the wrong country',
    'no-route': 'the gateway is not set up to pass on such messages',
    'not-a-reader': 'it was encrypted for someone else',
    'policy-loosened': 'it had a looser policy than its kind allows',
    'proxy-limit': 'it was too large for a server on the way',
    recovering: 'a gateway was recovering from a backup',
    'seal-required': 'it had to be encrypted end to end',
    'webhook-failed': 'the application failed on it',
    'webhook-refused': 'the application would not take it',
    'worker-parked': 'the application would not take it',
  }),
)

/** Characters that show as nothing or as a plain space, spaces that a reader cannot count, and a literal `\u`. */
const UNSEEN = /[\p{Cc}\p{Cf}\p{Cs}\p{Default_Ignorable_Code_Point}\u2800]|[^\S ]|^ | $|(?<= ) |\\(?=u)/gu

/** Escapes whatever would make two different ids look the same, apart from look-alike letters. */
export function visible(text: string): string {
  const shown = text.replace(UNSEEN, escaped)
  return shown === shown.normalize() ? shown : shown.replace(/[^ -~]/gu, escaped)
}

/** Names a place or a union of places. It joins with "+", because some country names contain a comma or an "and". */
export function placeName(places = ''): string {
  return placesIn(places)
    .map((place) => PLACE_NAMES.get(place) ?? 'place unknown')
    .join(' + ')
}

/** Why a gateway or a hub did not take an envelope, as the end of a sentence. */
export function reasonInWords(code: string): string {
  const reason = PLAIN_REASONS.get(code) ?? reasonFor(code)
  return reason.charAt(0).toLowerCase() + reason.slice(1)
}

/** Joins the first few items, and counts the rest. */
export function some(items: string[], separator = ', ', most = 3): string {
  const rest = items.length - most
  return [...items.slice(0, most), ...(rest > 0 ? [`and ${number(rest)} more`] : [])].join(separator)
}

/** Joins counts with their labels, and omits zeros. */
export function listed(...counts: [count: number, words: string][]): string {
  return counts.flatMap(([count, words]) => (count > 0 ? [`${number(count)} ${words}`] : [])).join(', ')
}

/** Joins a phrase for each shard. It adds the shard's number if the ledger has several shards. */
export function byShard<Item extends { shard: number; shards: number }>(
  items: Item[],
  inWords: (item: Item) => string,
): string {
  const named = items.map((item) => inWords(item) + (item.shards > 1 ? ` of shard ${item.shard}` : ''))
  return some(named, ', ', 4)
}

/** Rounds down, to this many decimal places. */
export function durationInWords(ms: number, places = 0): string {
  const [size, unit] = UNITS.find(([size]) => ms >= 2 * size) ?? [1000, 'second']
  return plural(Math.floor((ms * 10 ** places) / size) / 10 ** places, unit)
}

export function entriesInWords(first: number, last: number): string {
  return first === last ? `entry ${first}` : `entries ${first} to ${last}`
}
