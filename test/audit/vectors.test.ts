import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { hasVectors, scratch, vectors, verifyChainWith } from '../support/environment.js'

test.skipIf(!hasVectors())('each outside audit gives its exit status', async () => {
  const { cases } = vectors('audits.json')
  const statuses = []
  for (const { id, cards, files, args } of cases) {
    const cwd = scratch()
    mkdirSync(join(cwd, 'keys'))
    writeFileSync(join(cwd, 'keys/cards.json'), JSON.stringify(cards))
    for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text)
    const { code } = await verifyChainWith({ cwd }, ...args, ...Object.keys(files))
    statuses.push([id, code])
  }
  expect(statuses).toEqual(cases.map(({ id, exit }) => [id, exit]))
})
