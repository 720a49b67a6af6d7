import { attributesIn } from '../../envelope/stored-attributes.js'

const ENVELOPE_MEMBER = '"envelope":'

/**
 * Adds readable `attributes` to a frame for a hub, if its envelope has any. They are a convenience that nobody has
 * signed, so a client that verifies reads them from the envelope. A partner gateway has no use for them.
 */
export function withReadableAttributes(frame: string): string {
  // Read the envelope from the frame. Reading a string joins its pieces, and sending must join the frame's anyway.
  if (!frame.includes('"unknown_fields"')) return frame
  const envelope = frame.slice(frame.indexOf(ENVELOPE_MEMBER) + ENVELOPE_MEMBER.length, -1)
  const attributes = JSON.stringify(attributesIn(envelope))
  return attributes === '{}' ? frame : `${frame.slice(0, -1)},"attributes":${attributes}}`
}
