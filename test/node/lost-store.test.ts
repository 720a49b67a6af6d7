// The store is taken away, under a running gateway or between two runs.
import { cpSync, renameSync, rmSync, truncateSync } from 'node:fs'
import { expect, test } from 'vitest'
import { single } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'

const remove = (path) => rmSync(path, { recursive: true })

function replaceByCopy(path) {
  cpSync(path, `${path}.copy`, { recursive: true })
  remove(path)
  renameSync(`${path}.copy`, path)
}

async function used(config, runtime) {
  const gateway = await single(config, [], runtime)
  await gateway.send('acme.hub', [unsigned()])
  return gateway
}

test.each([
  ['data/ removed', (folder) => remove(folder.dataDir)],
  ['data/ replaced', (folder) => replaceByCopy(folder.dataDir)],
  ['the database removed', (folder) => remove(folder.storeFile(0))],
  ['the database replaced', (folder) => replaceByCopy(folder.storeFile(0))],
])('with %s under it, the gateway accepts nothing more', async (_, lose) => {
  const gateway = await used({}, 'process')
  lose(gateway.folder)
  for (const what of [unsigned(), [unsigned(), unsigned()]])
    expect((await gateway.post('acme.hub', what)).status).toBe(503)
  expect((await gateway.admin('status')).problems).toMatchObject([{ code: 'store-missing' }])
})

test.each([
  ['an emptied database', 1, (folder) => truncateSync(folder.storeFile(0))],
  ['a missing database', 1, (folder) => remove(folder.storeFile(0))],
  ['one shard of two missing', 2, (folder) => remove(folder.storeFile(1))],
])('with %s it refuses to start, and again at the next try', async (_, shards, lose) => {
  const gateway = await used({ shards })
  await gateway.stop()
  lose(gateway.folder)
  for (const _ of ['first', 'second']) await expect(gateway.resume()).rejects.toMatchObject({ code: 'store-missing' })
})

test('with data/ wholly removed it starts as new, and warns of that once', async () => {
  const gateway = await used()
  const warningsAtStart = async (change) => {
    await gateway.stop()
    change?.()
    gateway.logs.length = 0
    await gateway.resume()
    return gateway.logs.filter(({ event }) => event === 'store-created')
  }
  expect(await warningsAtStart(() => remove(gateway.folder.dataDir))).toMatchObject([{ level: 'warn' }])
  expect(await gateway.peer('acme.reader')).toMatchObject({ backlog: 0 })
  expect(await warningsAtStart()).toEqual([])
})
