import { attributesIn } from '../../envelope/stored-attributes.js'

/**
 * Adds readable `attributes` to a frame for a hub, if its envelope has any. They are a convenience that nobody has
 * signed, so a client that verifies reads them from the envelope. A partner gateway has no use for them.
 */
export function withReadableAttributes(frame: string, envelope: string): string {
  // Search the frame and not the envelope. A search joins a string's pieces, and sending must join the frame's anyway.
  if (!frame.includes('"unknown_fields"')) return frame
  const attributes = JSON.stringify(attributesIn(envelope))
  return attributes === '{}' ? frame : `${frame.slice(0, -1)},"attributes":${attributes}}`
}
