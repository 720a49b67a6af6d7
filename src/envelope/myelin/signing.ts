// What a Myelin stamp signs. A Myelin envelope keeps its own format from end to end, or its signatures would break.
import * as z from 'zod'
import { sha256, utf8, utf8Length } from '#primitives'
import { canonical, isObject, type JsonObject, joinCanonical } from '../../base/json.js'
import { attempt, Refusal, textOf } from '../../base/refusal.js'
import { isoTime, parseTime } from '../../base/time.js'
import type { MyelinProfile } from '../../chain/cards.js'
import { MAX_STAMPS } from '../../chain/chain.js'
import { listOf, parseWith } from '../../chain/schema.js'
import { isValidAt, type Trust } from '../../chain/trust.js'
import { tooLong } from '../../chain/verify.js'
import { type Message, type Trail, wireText } from '../message.js'
import { arrivalFaults, breachOf, myelinPolicy, myelinTopic, unboundOriginator } from './rules.js'
import {
  headerSchema,
  MAX_MYELIN_BYTES,
  type MyelinEnvelope,
  type MyelinHeader,
  type MyelinStamp,
  readMyelin,
  STAMPING_DID,
  stampSchema,
} from './schema.js'
import { addresseeOf, askedSubject } from './task.js'

/** The signed members. Under `rfc-0004` each is keyed by its position in this list, counted from 1. */
const SIGNED = `id source type timestamp sovereignty payload signed_by requirements sovereignty_required deadline
  distribution_mode target_assistant originator spec_version`.split(/\s+/)

type SignedMessage = Message<MyelinEnvelope> & Required<Pick<Trail, 'signedBytes'>>

const storedTrail = z.object({ header: headerSchema, signed_by: listOf(stampSchema('v0.8')) })

/**
 * Reads an envelope under the profile of its origin's key, which applies to the whole chain. If the origin's keys have
 * different profiles, the key that verifies the first stamp decides.
 */
export function openMyelin(value: JsonObject, trust: Trust): Message<MyelinEnvelope> {
  const [first] = [value.signed_by].flat()
  const origin = isObject(first) ? first : {}
  const all = trust.keys(textOf(origin.stamped_by ?? origin.identity))
  const valid = all.filter((key) => isValidAt(key, parseTime(textOf(origin.at))))
  if (new Set(valid.map((key) => key.myelinProfile)).size > 1) {
    for (const key of valid) {
      const message = attempt(() => openUnder(value, key.myelinProfile))
      if (!(message instanceof Refusal) && key.verify(message.signedBytes(0), textOf(origin.signature))) return message
    }
  }
  return openUnder(value, (valid[0] ?? all[0])?.myelinProfile ?? 'v0.8')
}

/** A parsed payload can take thirty times its size in memory, so the message keeps only the payload's text. */
export function openUnder(value: JsonObject, profile: MyelinProfile): SignedMessage {
  const envelope = readMyelin(value, profile)
  // A reply subject is meaningful only on the hub where it was made.
  const extensions = envelope.extensions && { ...envelope.extensions, reply_to: undefined }
  const content = JSON.stringify({ ...envelope, extensions, signed_by: undefined })
  const outline = { ...envelope, payload: {}, economics: undefined, extensions: { subject: askedSubject(envelope) } }
  return messageOf(outline, content, signingBytes(signedMembers(envelope, profile), profile), profile)
}

function messageOf(
  outline: MyelinEnvelope,
  content: string,
  bytesFor: ReturnType<typeof signingBytes>,
  profile: MyelinProfile,
): SignedMessage {
  const { id, source, type, timestamp, sovereignty, signed_by: stamps = [], originator } = outline
  const trail = trailOf({ id, source, type, timestamp, sovereignty }, stamps, sha256(bytesFor()))
  let size: number | undefined
  const cannotStamp = (gateways: string[]): Refusal | undefined => {
    const unfit = gateways.find((gateway) => !STAMPING_DID[profile].test(gateway))
    if (unfit)
      return new Refusal(
        'wrong-format',
        `${unfit} cannot stamp this Myelin envelope. The gateway needs an identity such as did:mf:hub.acme-gateway.`,
      )
    size ??= utf8Length(wireText(content, trail.stampTexts.join(',')))
    const added = gateways.map((gateway) => `,${canonical({ ...transitStamp(gateway, 0), signature: '='.repeat(88) })}`)
    return size + added.join('').length > MAX_MYELIN_BYTES ? myelinTooLarge() : undefined
  }

  return {
    ...trail,
    get envelope() {
      return { ...(JSON.parse(content) as MyelinEnvelope), signed_by: outline.signed_by }
    },
    content: () => ({ text: content, bytes: utf8Length(content) }),
    signedBytes: (index) =>
      bytesFor([...trail.stampTexts.slice(0, index), canonical({ ...stamps[index], signature: undefined })]),
    nextStamp(signer, { at }) {
      const stamp = transitStamp(signer.id, at)
      const signature = signer.sign(bytesFor([...trail.stampTexts, canonical(stamp)]))
      return { text: canonical({ ...stamp, signature }), signature }
    },
    addressee: (trust) => addresseeOf(outline, trust),
    onwardBarrier(gateways) {
      const length = stamps.length + gateways.length
      return breachOf(sovereignty, length) ?? (length > MAX_STAMPS ? tooLong() : cannotStamp(gateways))
    },
    rules: {
      ...trail.rules,
      authentic: () =>
        profile === 'rfc-0004' && originator ? unboundOriginator(originator.identity, stamps) : undefined,
      *arrival(receiver, trust) {
        const unfit = receiver.forwards && cannotStamp([receiver.id])
        if (unfit) yield unfit
        yield* arrivalFaults(outline, stamps, receiver, trust)
      },
    },
  }
}

/** Computes the digest without validating the envelope. */
export function myelinDigest(envelope: MyelinEnvelope, profile: MyelinProfile): string {
  return sha256(signingBytes(signedMembers(envelope, profile), profile)())
}

/** A gateway's stamp, without its signature. */
export function transitStamp(identity: string, at: number): JsonObject {
  return { method: 'ed25519', identity, at: isoTime(at), role: 'transit' }
}

/** A header and stamps from a ledger. The signatures cover the payload, so they cannot be checked from these. */
export function readMyelinTrail(header: unknown, stamps: unknown[], digest: string): Trail {
  const read = parseWith(storedTrail, { header, signed_by: stamps.slice(0, MAX_STAMPS + 1) })
  return trailOf(read.header, read.signed_by, digest)
}

export function myelinTooLarge(): Refusal {
  return new Refusal(
    'envelope-too-large',
    `A Myelin envelope is at most ${MAX_MYELIN_BYTES} bytes, each gateway's stamp included. Shorten the payload.`,
  )
}

function trailOf(header: MyelinHeader, stamps: MyelinStamp[], digest: string): Trail {
  return {
    format: 'myelin',
    digest,
    messageId: header.id,
    topic: myelinTopic(header),
    policy: myelinPolicy(header.sovereignty),
    headerText: canonical(header),
    stampTexts: stamps.map(canonical),
    hops: stamps.map(({ identity, stamped_by, at, signature }) => ({
      identity,
      stampedBy: stamped_by,
      at: parseTime(at),
      signature,
    })),
    rules: { compliant: () => breachOf(header.sovereignty, stamps.length) },
  }
}

/** The payload is made canonical once, however long the chain is. */
function signedMembers(envelope: MyelinEnvelope, profile: MyelinProfile): Record<string, string> {
  const present = SIGNED.filter((name) => name !== 'signed_by' && envelope[name] !== undefined)
  return Object.fromEntries(present.map((name) => [keyOf(name, profile), canonical(envelope[name])]))
}

/** Returns a function that gives the bytes to sign for any list of stamps. */
function signingBytes(members: Record<string, string>, profile: MyelinProfile): (stampTexts?: string[]) => Uint8Array {
  return (stampTexts) => {
    const text = joinCanonical({ ...members, [keyOf('signed_by', profile)]: stampTexts && `[${stampTexts.join(',')}]` })
    return utf8(profile === 'rfc-0004' ? `metafactory-envelope-signature-v1\0${text}` : text)
  }
}

function keyOf(name: string, profile: MyelinProfile): string {
  return profile === 'rfc-0004' ? String(SIGNED.indexOf(name) + 1) : name
}
