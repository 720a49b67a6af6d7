import { readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { CHROMIUM, violationsOn } from '../support/browser.js'
import { consoleOpener, named } from '../support/console.js'
import { mockServer, scratch } from '../support/environment.js'
import { federation, organisation, startAll } from '../support/federation.js'
import { fetchPayload, publishParts, smallFile, storedParts } from '../support/files.js'
import { single } from '../support/gateway.js'

const consoleAt = consoleOpener()

test.skipIf(!CHROMIUM)('a damaged file and a journal that cannot be written each have a red card', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', [named('withdrawn')])
  symlinkSync(join(scratch(), 'none/erased.jsonl'), gateway.folder.journalFile)
  await gateway.admin('erase?message_id=withdrawn', { method: 'POST' })
  const digest = await publishParts(gateway, smallFile())
  for (const part of storedParts(gateway)) writeFileSync(part, readFileSync(part).fill(0, 50, 60))
  await fetchPayload(gateway, 'acme.reader', digest)
  const { page, comesToShow } = await consoleAt(gateway.url)
  await comesToShow('article.bad', /could not write to its journal of erasures .*erased\.jsonl/)
  await comesToShow('article.bad', new RegExp(`has found a damaged file .*${digest}`))
  expect(await violationsOn(page)).toEqual([])
  await gateway.admin('discard?peer=acme.reader', { method: 'POST' })
  await comesToShow('article', /^(?!.*damaged).*journal of erasures/)
})

test.skipIf(!CHROMIUM)('a directory that cannot be fetched has an amber card', async () => {
  const acme = await organisation('acme')
  const office = await federation([acme])
  let status = 200
  const host = await mockServer((_, __, response) => response.writeHead(status).end(readFileSync(office.file)))
  await acme.run('join', `${host}/directory.json`)
  status = 503
  await startAll([acme])
  const { comesToShow } = await consoleAt(acme.url, { token: acme.folder.adminToken() })
  await comesToShow('article.warn', /cannot fetch the directory .*503/)
})
