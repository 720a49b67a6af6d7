// Attributes in one HTTP header: NAME=VALUE, each side percent-encoded, with commas between the pairs.
import { invalidField, type Refusal } from '../base/refusal.js'

export const ATTRIBUTE_HEADER = 'stampgate-attribute'

export function readAttributeHeader(header: string): [name: string, value: string][] {
  return header
    .split(',')
    .filter((pair) => pair.trim())
    .map((pair) => {
      // Accept only ASCII, because runtimes decode other header bytes differently.
      const equals = /^[\t -~]*$/.test(pair) ? pair.indexOf('=') : -1
      if (equals < 0) throw malformedHeader()
      return [decoded(pair.slice(0, equals)), decoded(pair.slice(equals + 1))]
    })
}

export function writeAttributeHeader(pairs: [name: string, value: string][]): string {
  return pairs.map((pair) => pair.map(encodeURIComponent).join('=')).join(', ')
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text.trim())
  } catch {
    throw malformedHeader()
  }
}

function malformedHeader(): Refusal {
  return invalidField(
    'Stampgate-Attribute',
    'must be NAME=VALUE. Percent-encode a comma (%2C), a percent sign (%25), and anything beyond ASCII.',
  )
}
