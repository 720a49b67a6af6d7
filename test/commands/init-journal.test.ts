import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { scratch, stampgate } from '../support/environment.js'

test("init removes an earlier gateway's ledger head, keeps the journal, and has git ignore both", async () => {
  const dir = scratch()
  const files = ['erased.jsonl', 'erased.jsonl.head']
  const init = async () => {
    for (const name of files) writeFileSync(join(dir, name), '\n')
    const { code } = await stampgate(dir, 'init', '--id', 'acme.gateway', '--location', 'DE')
    return [code, files.filter((name) => existsSync(join(dir, name)))]
  }
  expect(await init()).toEqual([0, ['erased.jsonl']])
  expect(readFileSync(join(dir, '.gitignore'), 'utf8')).toContain('/erased.jsonl\n/erased.jsonl.head\n')
  // The folder now holds a gateway, so init refuses, and must leave that gateway's head alone.
  expect(await init()).toEqual([1, files])
})
