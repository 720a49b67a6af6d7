// JSON for the calls between a test and its Durable Object, with the values that JSON lacks.
import { Refusal } from '../../src/base/refusal.js'

export function encode(message) {
  return JSON.stringify(message, function (key, value) {
    const original = this[key]
    if (original instanceof Refusal) return { $: 'refusal', of: value }
    if (value instanceof Error) return { $: 'error', of: value.message }
    if (value instanceof Map) return { $: 'map', of: [...value] }
    if (value === Number.POSITIVE_INFINITY) return { $: 'infinity' }
    return value === undefined && Array.isArray(this) ? { $: 'undefined' } : value
  })
}

const REVIVERS = {
  refusal: (json) => Refusal.from(json),
  error: (message) => new Error(message),
  map: (entries) => new Map(entries),
  infinity: () => Number.POSITIVE_INFINITY,
  undefined: () => undefined,
}

export const decode = (text) => JSON.parse(text, (_, value) => (value?.$ ? REVIVERS[value.$](value.of) : value))
