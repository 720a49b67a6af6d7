import fc from 'fast-check'
import { expect, test } from 'vitest'
import { withConfinedAddresses } from '../../src/envelope/reply-addresses.js'

const PIECES = String.raw`/ / // \ . .. ../ %2e %2E%2e %2f %5c %252e ; , ? # @ : < > " ' é a api pricing payments /api/ /v1/call/ /v1/call/pricing/ http: https:// javascript: service.test gateway.invalid`
const address = fc.array(fc.constantFrom(...PIECES.split(' '), ' ', '\t'), { maxLength: 7 }).map((all) => all.join(''))
const call = fc.record({
  topic: fc.constant('pricing'),
  path: fc.constantFrom('', '/', '/a/b'),
  query: fc.constant(''),
  service: fc.constantFrom(undefined, 'http://service.test', 'https://service.test/api/'),
})

test('every address that is left leads to the same topic, even on a server that decodes a path twice', () => {
  let kept = 0
  fc.assert(
    fc.property(address, call, (text, target) => {
      const given = new Headers({ location: text, uri: text, link: `<${text}>; rel=next`, refresh: `0;url=${text}` })
      const headers = withConfinedAddresses(given, target)
      expect(headers.has('location')).toBe(!headers.has('outside-location'))
      const links = [...(headers.get('link') ?? '').matchAll(/<([^>]*)>/g)].map(([, link]) => link)
      const left = [headers.get('location'), headers.get('uri'), headers.get('refresh')?.slice(7), ...links]
      for (const each of left.filter((each) => typeof each === 'string')) {
        kept++
        const { origin, pathname } = new URL(each, `https://acme.test/v1/call/pricing${target.path}`)
        const decoded = unescape(unescape(pathname))
        for (const url of [origin + pathname, new URL(origin + decoded).href])
          expect(url).toMatch(/^https:\/\/acme\.test\/v1\/call\/pricing(\/|$)/)
      }
      // The caller's gateway must keep what the service's gateway has rewritten.
      const again = withConfinedAddresses(headers, { ...target, service: undefined })
      expect(again.get('location')).toBe(headers.get('location'))
    }),
    { seed: 1, numRuns: 3000 },
  )
  expect(kept).toBeGreaterThan(3000)
})
