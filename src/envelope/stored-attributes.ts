// Reads the attributes of an envelope that the gateway has checked and stored, without decoding the rest of it.
import { memberText } from '../base/json.js'
import { type Attributes, attributesInFields } from './attributes.js'

/** Envelopes with the same value of this attribute keep their order. */
const PARTITION_KEY = 'partitionkey'

export function attributesIn(json: string): Attributes {
  const fields = json.includes('"unknown_fields"') ? memberText(json, 'unknown_fields') : undefined
  return fields ? attributesInFields(JSON.parse(fields)) : {}
}

export function partitionKeyIn(json: string): string | undefined {
  return partitionKeyOf(attributesIn(json))
}

/** A CloudEvent's extension arrives as the attribute `ce-partitionkey`. An empty key counts as none. */
export function partitionKeyOf(attributes: Attributes): string | undefined {
  return attributes[PARTITION_KEY] || attributes[`ce-${PARTITION_KEY}`] || undefined
}
