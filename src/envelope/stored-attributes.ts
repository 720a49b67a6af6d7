// Reads the attributes of an envelope that the gateway has checked and stored, without decoding the rest of it.
import { memberText } from '../base/json.js'
import { type Attributes, attributesInFields } from './attributes.js'

/** Envelopes with the same value of this attribute keep their order. */
const PARTITION_KEY = 'partitionkey'

export function attributesIn(json: string): Attributes {
  return attributesInFields(fieldsIn(json))
}

export function partitionKeyIn(json: string): string | undefined {
  return partitionKeyOf(fieldsIn(json))
}

/** A CloudEvent's extension arrives as the attribute `ce-partitionkey`. An empty key counts as none. */
export function partitionKeyOf(unknownFields?: string): string | undefined {
  if (!unknownFields || !atob(unknownFields).includes(PARTITION_KEY)) return undefined
  const attributes = attributesInFields(unknownFields)
  return attributes[PARTITION_KEY] || attributes[`ce-${PARTITION_KEY}`] || undefined
}

function fieldsIn(json: string): string | undefined {
  // Base64 needs no escapes, so the text between the quotes is the value.
  return json.includes('"unknown_fields"') ? memberText(json, 'unknown_fields')?.slice(1, -1) : undefined
}
