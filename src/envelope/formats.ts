// What differs between the envelope formats, for code that has a stored record or a trail and no whole `Message`. Other
// folders ask this table for a property, and do not branch on a format's name.
import { utf8 } from '#primitives'
import { canonical } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { isoTime } from '../base/time.js'
import { MYELIN_PROFILES } from '../chain/cards.js'
import type { Trust } from '../chain/trust.js'
import type { Place } from '../sovereignty/places.js'
import type { Addressee, Format, Handover, Trail } from './message.js'
import type { MyelinEnvelope } from './myelin/schema.js'
import { myelinDigest, readMyelinTrail, transitStamp } from './myelin/signing.js'
import { addresseeOf } from './myelin/task.js'
import { stampText } from './stamped/canonical.js'
import { openStamped, payloadOf, readStampedTrail } from './stamped/signing.js'
import type { Envelope } from './stamped/types.js'

export type TaggedEnvelope = { format: 'stamped'; envelope: Envelope } | { format: 'myelin'; envelope: MyelinEnvelope }

export const BUSES = ['meridian', 'myelin'] as const
type Bus = (typeof BUSES)[number]

/** The fields that a gateway stores of the stamp that it added. */
interface OwnStamp extends Handover {
  identity: string
  keyId: string
  location: Place
  signature: string
}

interface FormatRules<Wire = unknown> {
  /** The format's name in a sentence. */
  title: string
  /** Where an envelope has its message id. */
  idPath: string
  /** Whether stamps sign the content itself. If so, a trail's header and stamps cannot be verified without it. */
  signsContent: boolean
  maySeal: boolean
  /** Reads the header and stamps that a ledger or a proof keeps. */
  readTrail(header: unknown, stamps: unknown[], digest: string): Trail
  /** Rebuilds exactly the text that `Message.nextStamp` returned. */
  ownStampText(stamp: OwnStamp): string
  hasDigest(envelope: Wire, digest: string): boolean
  payloadOf(envelope: Wire): { payload: Uint8Array; payload_type: string }
  /** Present if an envelope's content can name the only party that it is for. Routing then depends on the content. */
  addresseeIn?(content: string, trust: Trust): Addressee | undefined
}

const stamped: FormatRules<Envelope> = {
  title: 'Stamped',
  idPath: 'meta.message_id',
  signsContent: false,
  maySeal: true,
  readTrail(header, stamps, digest) {
    const trail = readStampedTrail(header, stamps)
    if (trail.digest === digest) return trail
    throw new Refusal('digest-mismatch', 'The header does not hash to the digest beside it. Get the original record.')
  },
  ownStampText: ({ identity, keyId, location, at, to, toLocation, signature }) =>
    stampText({ identity, key_id: keyId, at: isoTime(at), location, to, to_location: toLocation }, signature),
  hasDigest: (envelope, digest) => openStamped(envelope).digest === digest,
  payloadOf: (envelope) => ({ payload: payloadOf(envelope), payload_type: envelope.payload_type }),
}

const myelin: FormatRules<MyelinEnvelope> = {
  title: 'Myelin',
  idPath: 'id',
  signsContent: true,
  maySeal: false,
  readTrail: readMyelinTrail,
  ownStampText: ({ identity, at, signature }) => canonical({ ...transitStamp(identity, at), signature }),
  hasDigest: (envelope, digest) => MYELIN_PROFILES.some((profile) => myelinDigest(envelope, profile) === digest),
  payloadOf: ({ payload }) => ({ payload: utf8(JSON.stringify(payload)), payload_type: 'application/json' }),
  addresseeIn(content, trust) {
    // Every task contains one of these strings, and the store escapes neither. So other envelopes need not be parsed.
    const mayBeTask = content.includes('.tasks.') || content.includes('"target_assistant"')
    return mayBeTask ? addresseeOf(JSON.parse(content), trust) : undefined
  },
}

export const FORMATS: Record<Format, FormatRules> = { stamped, myelin }

/** The one format that a hub on this bus can read. Without a bus, it is the format that a hub publishes by default. */
export function formatOn(bus?: Bus): Format {
  return bus === 'myelin' ? 'myelin' : 'stamped'
}
