import { fromBinary, toJson } from '@bufbuild/protobuf'
import { describe, expect, test } from 'vitest'
import { canonical, parseJson } from '../../src/base/json.js'
import { EnvelopeSchema } from '../../src/envelope/generated/meridian/v1/envelope_pb.js'
import { StampedEnvelopeSchema } from '../../src/envelope/generated/stampgate/v1/envelope_pb.js'
import { openStamped } from '../../src/envelope/stamped/signing.js'
import { decodeJson, decodeProtobuf, encodeProtobuf } from '../../src/index.js'
import { hasVectors, vectors, vectorText } from '../support/environment.js'

describe.skipIf(!hasVectors())('outside vectors', () => {
  test.each(['arrays', 'french', 'structures', 'unicode', 'values', 'weird'])('RFC 8785: %s', (name) => {
    expect(canonical(parseJson(vectorText(`jcs/${name}.input.json`)).value)).toBe(vectorText(`jcs/${name}.output.json`))
  })

  test('the worked example signs the stated bytes', () => {
    const { worked, cases } = vectors('stamped-envelopes.json')
    const message = openStamped(decodeJson(cases.find(({ id }) => id === 'three-stamps').json))
    expect(JSON.parse(message.headerText)).toEqual(worked.header)
    expect([0, 1, 2].map((index) => Buffer.from(message.signedBytes(index)).toString())).toEqual(worked.signed_text)
  })

  test('our protobuf reads the same in the generated code, as a stamped and as a plain Meridian envelope', () => {
    for (const { json, protobuf } of vectors('stamped-envelopes.json').cases.filter((each) => each.protobuf)) {
      const envelope = decodeJson(json)
      const [ours, theirs] = [encodeProtobuf(envelope), Buffer.from(protobuf, 'base64')]
      expect(decodeProtobuf(theirs)).toEqual(envelope)
      expect(toJson(StampedEnvelopeSchema, fromBinary(StampedEnvelopeSchema, ours))).toEqual(
        toJson(StampedEnvelopeSchema, fromBinary(StampedEnvelopeSchema, theirs)),
      )
      expect(fromBinary(EnvelopeSchema, ours).meta.publishedAtNs).toBe(BigInt(envelope.meta.published_at_ns))
    }
  })

  test('a plain Meridian envelope is written back byte for byte', () => {
    for (const { base64 } of vectors('meridian-envelopes.json'))
      expect(Buffer.from(encodeProtobuf(decodeProtobuf(Buffer.from(base64, 'base64')))).toString('base64')).toBe(base64)
  })
})
