// Reads the attributes of an envelope that the gateway has checked and stored, without decoding the rest of it.
import { type Attributes, attributesOf } from './attributes.js'
import type { Envelope } from './stamped/types.js'

/** Envelopes with the same value of this attribute keep their order. */
const PARTITION_KEY = 'partitionkey'

export function attributesIn(json: string): Attributes {
  return json.includes('"unknown_fields"') ? attributesOf(JSON.parse(json) as Envelope) : {}
}

/** A CloudEvent's extension arrives as the attribute `ce-partitionkey`. An empty key counts as none. */
export function partitionKeyIn(json: string): string | undefined {
  const attributes = attributesIn(json)
  return attributes[PARTITION_KEY] || attributes[`ce-${PARTITION_KEY}`] || undefined
}
