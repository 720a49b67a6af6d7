import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { execute, ROOT, scratch } from '../support/environment.js'

test.each([
  ['library', 'derive(delivery.envelope'],
  ['queues', 'client.work('],
  ['sealing', 'sealFor'],
  ['calls', 'await reply('],
])('the examples of docs/%s.md pass strict tsc', async (page, sample) => {
  const cwd = scratch()
  mkdirSync(join(cwd, 'node_modules'))
  symlinkSync(ROOT, join(cwd, 'node_modules/stampgate'))
  symlinkSync(join(ROOT, 'node_modules/@types'), join(cwd, 'node_modules/@types'))
  const blocks = [...readFileSync(join(ROOT, `docs/${page}.md`), 'utf8').matchAll(/^```[jt]s\n(.*?)^```/gms)]
  const program = blocks.map(([, code]) => code).join('\n')
  expect(program).toContain(sample)
  writeFileSync(join(cwd, 'examples.mts'), program)
  const flags = ['--noEmit', '--strict', '--skipLibCheck', '--module', 'nodenext', '--types', 'node']
  expect(await execute(join(ROOT, 'node_modules/.bin/tsc'), [...flags, 'examples.mts'], { cwd })).toMatchObject({
    code: 0,
    stdout: '',
  })
})
