// What a stamp signs. The header is made canonical once, however long the chain is.

import * as z from 'zod'
import { fromBase64, sha256, utf8, utf8Length } from '#primitives'
import { merged } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import type { Hop } from '../../chain/chain.js'
import { hash, parseWith } from '../../chain/schema.js'
import type { Signer } from '../../chain/signer.js'
import type { Place } from '../../sovereignty/places.js'
import { policyOf, readSovereignty } from '../../sovereignty/policy.js'
import type { Handover, Message, Trail } from '../message.js'
import { hashedContentText, headerText, member, stampText } from './canonical.js'
import { readStamps } from './rules.js'
import type { Envelope, Header, Stamp } from './types.js'

type UnsignedStamp = Omit<Stamp, 'signature'>

/** A hub that has no key, and for which the signer stamps. */
interface Vouched {
  id: string
  location: Place
}

const storedHeader = z.strictObject({
  message_id: z.string().min(1),
  topic: z.string().min(1),
  published_at_ns: z.string().regex(/^[1-9]\d{0,18}$/),
  sovereignty: z.record(z.string(), z.unknown()),
  content_sha256: hash,
  derived_from: hash.optional(),
})

export function payloadOf(envelope: Envelope): Uint8Array {
  return fromBase64(envelope.payload ?? '')
}

/** The hash of everything that is erased. */
export function contentHash(envelope: Envelope): string {
  return sha256(hashedContentText(envelope, sha256(payloadOf(envelope))))
}

/** A checked envelope as a message. It must have its policy and salt, as every signed one does. */
export function openStamped(envelope: Envelope): Message<Envelope> {
  return messageOf(envelope, headerOf(envelope))
}

function headerOf(envelope: Envelope): Header {
  const { meta, sovereignty, derived_from, salt } = envelope
  if (!sovereignty || !salt)
    throw new Refusal('chain-empty', 'The envelope has no stamp. Sign it with a key that has a card here.')
  const { message_id, topic, published_at_ns } = meta
  return { message_id, topic, published_at_ns, sovereignty, content_sha256: contentHash(envelope), derived_from }
}

function messageOf(envelope: Envelope, header: Header): Message<Envelope> {
  const trail = trailOf(header, envelope.signed_by ?? [])
  return Object.assign(trail, {
    envelope,
    content: () => contentOf(envelope),
    nextStamp(signer: Signer, handover: Handover) {
      const stamp = makeStamp(trail, signer, handover)
      return { text: stampText(stamp, stamp.signature), signature: stamp.signature }
    },
  })
}

/** A header and stamps from a ledger or a proof. */
export function readStampedTrail(header: unknown, stamps: unknown[]): Trail {
  const read = parseWith(storedHeader, header)
  return trailOf({ ...read, sovereignty: readSovereignty(read.sovereignty, false) }, readStamps(stamps))
}

export function makeStamp(
  trail: Pick<Trail, 'headerText' | 'stampTexts'>,
  signer: Signer,
  { at, to, toLocation }: Handover,
  vouched?: Vouched,
): Stamp {
  const stamp: UnsignedStamp = {
    identity: (vouched ?? signer).id,
    key_id: signer.keyId,
    at: isoTime(at),
    location: (vouched ?? signer).location,
    to,
    to_location: toLocation,
  }
  if (vouched) stamp.stamped_by = signer.id
  return Object.assign(stamp, { signature: signer.sign(bytesToSign(trail.headerText, trail.stampTexts, stamp)) })
}

function trailOf(header: Header, stamps: Stamp[]): Trail {
  const text = headerText(header)
  const stampTexts = stamps.map((stamp) => stampText(stamp, stamp.signature))
  const policy = policyOf(header.sovereignty, header.published_at_ns)
  return {
    format: 'stamped',
    digest: sha256(text),
    messageId: header.message_id,
    topic: header.topic,
    derivedFrom: header.derived_from,
    ttlSeconds: header.sovereignty.ttl_seconds,
    publishedAt: policy.expires_at - header.sovereignty.ttl_seconds * 1000,
    policy,
    headerText: text,
    stampTexts,
    hops: stamps.map(hopOf),
    signedBytes: (index) => bytesToSign(text, stampTexts.slice(0, index), stamps[index] as Stamp),
  }
}

function hopOf(stamp: Stamp): Hop {
  const { identity, stamped_by, key_id, at, location, to, to_location, signature } = stamp
  return {
    identity,
    stampedBy: stamped_by,
    keyId: key_id,
    at: Date.parse(at),
    location,
    to,
    toLocation: to_location,
    signature,
  }
}

function bytesToSign(header: string, earlier: string[], stamp: UnsignedStamp): Uint8Array {
  const stamps = [...earlier, stampText(stamp, '')].join(',')
  return utf8(`stampgate-stamp-v1\0{"header":${header},"signed_by":[${stamps}]}`)
}

/**
 * The envelope as JSON, without its stamps. The payload is most of the text, and is ASCII that needs no escaping. So it
 * skips JSON.stringify and `utf8Length`.
 */
export function contentOf(envelope: Envelope): ReturnType<Message['content']> {
  const { meta, payload_type, payload, sovereignty, salt, derived_from, unknown_fields } = envelope
  const rest = JSON.stringify({ meta, payload_type, sovereignty, salt, derived_from, unknown_fields })
  const last = member('payload', payload)
  return { text: `${rest.slice(0, -1)}${last}}`, bytes: utf8Length(rest) + last.length }
}

/** The envelope with stamp 0 alone, signed by the gateway for a hub that has no key. */
export function vouch(envelope: Envelope, hub: Vouched, signer: Signer, now: number): Message<Envelope> {
  const header = headerOf(envelope)
  const handover = { at: now, to: signer.id, toLocation: signer.location }
  const first = makeStamp({ headerText: headerText(header), stampTexts: [] }, signer, handover, hub)
  return messageOf(merged(envelope, { signed_by: [first] }), header)
}
