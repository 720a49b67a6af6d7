// An envelope as a CloudEvent over HTTP: the payload is the body, and the rest is in headers.

import { isMediaType } from '../../base/text.js'
import { isoTime } from '../../base/time.js'
import { ATTRIBUTE_HEADER, writeAttributeHeader } from '../../envelope/attribute-header.js'
import { type Attributes, attributesOf, TRACE_CONTEXT } from '../../envelope/attributes.js'
import type { AnyEnvelope } from '../../envelope/decode.js'
import { manifestOf } from '../../envelope/file.js'
import { FORMATS } from '../../envelope/formats.js'
import type { Message } from '../../envelope/message.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import { NEVER } from '../../sovereignty/policy.js'

/**
 * The attribute names that CloudEvents defines. A publisher's plain attribute must not be mistaken for one of these.
 */
const CONTEXT = new Set([
  'id',
  'source',
  'specversion',
  'type',
  'data',
  'datacontenttype',
  'dataschema',
  'subject',
  'time',
  'datacontentencoding',
  'schemaurl',
])

/** What a header can hold unchanged. */
const HEADER_TEXT = /^(?! )[ -~\x80-\xff]*(?<! )$/

export function cloudEvent(message: Message<AnyEnvelope>): { headers: Record<string, string>; body: Uint8Array } {
  const file = manifestOf(message.envelope)
  const { payload, payload_type: type } = file
    ? { ...file, payload: new Uint8Array() }
    : FORMATS[message.format].payloadOf(message.envelope)
  const attributes = attributesOf(message.envelope)
  const isHeader = isMediaType(type)
  // In structured mode the body is the whole event, and headers of our making would contradict it.
  const context = !file && /^application\/cloudevents/i.test(type) ? {} : contextOf(message, attributes)
  const facts = {
    ...factsOf(message),
    // The reference is relative to the gateway's URL, which only the hub knows.
    ...(file && { dataref: `/v1/envelopes/${message.digest}/payload` }),
    sgcorrelationid: (message.envelope as Partial<Envelope>).meta?.correlation_id,
    sgpayloadtype: isHeader ? undefined : type,
  }
  return {
    headers: {
      ...ceHeaders(context),
      ...attributeHeaders(attributes, Object.keys(facts)),
      ...ceHeaders(facts),
      'content-type': isHeader ? type : 'application/octet-stream',
    },
    body: payload,
  }
}

type Values = Record<string, string | undefined>

/**
 * Defaults for the attributes that the publisher did not give. If it gave an event without a time, no time is added.
 */
function contextOf({ messageId, topic, hops, publishedAt }: Message, attributes: Attributes): Values {
  const time = 'ce-id' in attributes || publishedAt === undefined ? undefined : isoTime(publishedAt)
  return { specversion: '1.0', id: messageId, source: hops[0]?.identity, type: topic, time }
}

/** What the gateway has verified. */
function factsOf({ topic, hops, digest, derivedFrom, policy }: Message): Values {
  return {
    sgtopic: topic,
    sgorigin: hops[0]?.identity,
    sgdigest: digest,
    sgderivedfrom: derivedFrom,
    sgclassification: policy.classification,
    sgresidency: policy.residency,
    sgmodelclass: policy.model_class,
    sgexpires: policy.expires_at === NEVER ? undefined : isoTime(policy.expires_at),
  }
}

/**
 * Each attribute becomes a `ce-` header if it can and its name is not `reserved`. The other attributes share one
 * header.
 */
function attributeHeaders(attributes: Attributes, reserved: string[]): Record<string, string> {
  const headers: Record<string, string> = {}
  const rest: [string, string][] = []
  for (const [name, value] of Object.entries(attributes)) {
    const [, prefix, bare] = /^(ce-)?([a-z0-9]+)$/.exec(name) ?? []
    const isTaken = !prefix && (CONTEXT.has(name) || `ce-${name}` in attributes)
    if (TRACE_CONTEXT.includes(name)) headers[name] = unencodedIfPossible(value)
    else if (!bare || isTaken || reserved.includes(bare)) rest.push([name, value])
    else headers[`ce-${bare}`] = prefix ? unencodedIfPossible(value) : percentEncoded(value)
  }
  return rest.length > 0 ? { ...headers, [ATTRIBUTE_HEADER]: writeAttributeHeader(rest) } : headers
}

function ceHeaders(values: Values): Record<string, string> {
  return Object.fromEntries(
    Object.entries(values).flatMap(([name, value]) => (value ? [[`ce-${name}`, percentEncoded(value)]] : [])),
  )
}

/** Some SDKs percent-encode and some do not, so only a value that is sent unchanged reads the same in all of them. */
function unencodedIfPossible(value: string): string {
  return HEADER_TEXT.test(value) ? value : percentEncoded(value)
}

/** As CloudEvents' HTTP binding has it: spaces, quotes, percent signs, and all that is not printable ASCII. */
function percentEncoded(value: string): string {
  return value.replace(/[^!#$&-~]+/g, encodeURIComponent)
}
