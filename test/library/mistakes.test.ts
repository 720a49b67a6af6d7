// What the readers of JSON and of settings say about a mistake.
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { parseJson } from '../../src/base/json.js'
import { readConfig } from '../../src/config/schema.js'
import { CONNECTORS } from '../../src/connectors/all.js'

test.each([
  ['[1,2,]', 'near character 5. Remove the comma'],
  ['{"a":1,}', 'near character 7. Remove the comma'],
  ['[\r\n  {"a": ",]"},\r\n]', '(line 2, column 14). Remove the comma'],
  ['{\n"a": True}', '(line 2, column 6). Check'],
  ['{"a": [], "b": “x”}', 'near character 16.'],
  ['[1,,2]', 'near character 4.'],
  ['{"a": [1', 'near character 9.'],
  ['["a', 'near character 4.'],
])('the fault in %j is located', (text, where) => {
  expect(() => parseJson(text)).toThrow(where)
})

test('a comma after the last item of any list or object is found', () => {
  const holds = (before, last, after) => {
    const head = `[${JSON.stringify(before)},${JSON.stringify(last).slice(0, -1)}`
    const text = `${head}, ${JSON.stringify(last).at(-1)},${JSON.stringify(after)}]`
    expect(() => parseJson(text)).toThrow(`near character ${head.length + 1}. Remove the comma`)
  }
  const value = fc.jsonValue({ maxDepth: 3 })
  const filled = fc.oneof(fc.array(value, { minLength: 1 }), fc.record({ a: value }))
  fc.assert(fc.property(value, filled, value, holds), { seed: 1 })
})

test.each([
  ['tolerance', 'is not a setting here. Remove it, or use one of: from, to, topics'],
  ['priority', 'is not a setting here. Remove it'],
  ['form', 'Did you mean from?'],
  ['topic', 'Did you mean topics?'],
  ['orig', 'Did you mean origins?'],
])('a name is suggested for %s only if it is near', (name, advice) => {
  const routes = [{ from: 'a', to: 'b', topics: ['x'], [name]: 'x' }]
  expect(() => readConfig({ id: 'acme.gateway', routes }, CONNECTORS)).toThrow(advice)
})

test('a word that is near no choice gets only the choices', () => {
  const peers = { a: { location: 'DE', clearance: 'secret' } }
  expect(() => readConfig({ id: 'acme.gateway', peers }, CONNECTORS)).toThrow('is "secret". It takes public,')
})
