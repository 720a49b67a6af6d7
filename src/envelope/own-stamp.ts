// A gateway stores only the fields of the stamp that it added, and rebuilds the stamp's text for each send.
import { canonical } from '../base/json.js'
import { isoTime } from '../base/time.js'
import type { Place } from '../sovereignty/places.js'
import type { Format, Handover } from './message.js'
import { transitStamp } from './myelin/signing.js'
import { stampText } from './stamped/canonical.js'

export interface OwnStamp extends Handover {
  identity: string
  keyId: string
  location: Place
  signature: string
}

/** Exactly the text that `Message.nextStamp` returned. */
export function ownStampText(format: Format, stamp: OwnStamp): string {
  const { identity, keyId, location, at, to, toLocation, signature } = stamp
  if (format === 'myelin') return canonical({ ...transitStamp(identity, at), signature })
  return stampText({ identity, key_id: keyId, at: isoTime(at), location, to, to_location: toLocation }, signature)
}
