import fc from 'fast-check'
import { expect, test } from 'vitest'
import { matchesTopic, patternsOverlap } from '../../src/envelope/topic.js'
import { Folder } from '../../src/node/folder.js'
import { labelFor } from '../../src/terms/terms.js'
import { scratch, stampgate } from '../support/environment.js'

test('a stricter label applies to the topics that it shares with a looser one, apart from a narrower exception', async () => {
  const dir = scratch()
  await stampgate(dir, 'init', '--id', 'acme.gateway', '--location', 'DE')
  const policy = ['--classification', 'internal', '--model-class', 'frontier-ok', '--ttl', '1d']
  for (const [topics, residency] of Object.entries({ 'hr.us.salary': 'any', 'hr.de.>': 'any', 'hr.*.salary': 'EU' }))
    await stampgate(dir, 'label', 'add', 'acme.hub', '--topics', topics, '--residency', residency, ...policy)
  const hub = new Folder(dir).setup().peer('acme.hub')
  const topics = ['hr.de.salary', 'hr.de.menu', 'hr.us.salary']
  expect(topics.map((topic) => labelFor(hub, topic).residency)).toEqual(['EU', 'any', 'any'])
})

test('a label takes a purpose, in one spelling, and refuses one that is empty or too long', async () => {
  const dir = scratch()
  await stampgate(dir, 'init', '--id', 'acme.gateway', '--location', 'DE')
  const policy = ['--classification', 'internal', '--residency', 'EU', '--model-class', 'frontier-ok', '--ttl', '1d']
  const add = (purpose) =>
    stampgate(dir, 'label', 'add', 'acme.hub', '--topics', 'lab.>', ...policy, '--purpose', purpose)
  for (const bad of [' ', 'x'.repeat(201), 'a\u001bb'])
    expect(await add(bad)).toMatchObject({ code: 2, stderr: expect.stringContaining('1 to 200 characters') })
  expect((await add(' Pru\u0308fung  der\n"Proben" ')).stdout).toContain('for "Prüfung der "Proben""')
  expect(labelFor(new Folder(dir).setup().peer('acme.hub'), 'lab.x').purpose).toBe('Prüfung der "Proben"')
})

test('two patterns overlap just when some topic matches both', () => {
  const pattern = fc
    .tuple(fc.array(fc.constantFrom('a', 'b', '*'), { maxLength: 2 }), fc.constantFrom('a', 'b', '*', '>'))
    .map((tokens) => tokens.flat().join('.'))
  const longer = (topics) => ['a', 'b', ...topics.flatMap((topic) => [`${topic}.a`, `${topic}.b`])]
  const topics = longer(longer(longer([])))
  const agrees = (one, other) =>
    patternsOverlap(one, other) === topics.some((topic) => matchesTopic([one], topic) && matchesTopic([other], topic))
  fc.assert(fc.property(pattern, pattern, agrees), { seed: 1, numRuns: 500 })
})
