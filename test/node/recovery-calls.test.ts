// The service runs a call, its receipt is lost, and its gateway loses history. The request must not run again.
import { execFileSync } from 'node:child_process'
import { cpSync } from 'node:fs'
import { describe, expect, test, vi } from 'vitest'
import { SqliteStore } from '../../src/store/sqlite/store.js'
import { echoService, failureOf, serviceAt, unstartedCallers } from '../support/calls.js'
import { eventually, scratch, sleep, stampgate } from '../support/environment.js'
import { proxyTo } from '../support/proxy.js'
import { copyStore, loseFilesBeside, loseStore } from '../support/witnessing.js'

/** Returns how to write the copy over the folder's files. */
function copyWhileRunning({ folder }) {
  const copy = scratch()
  cpSync(folder.dir, copy, { recursive: true })
  return async () => {
    execFileSync('sh', ['-c', 'sleep 0.05; cp -a "$0"/. "$1"', copy, folder.dir])
    await sleep(600)
  }
}

async function failACommit({ folder }) {
  const spy = vi.spyOn(SqliteStore.prototype, 'commit').mockRejectedValue(new Error('The disk is full.'))
  await stampgate(folder.dir, 'ledger', 'export').finally(() => spy.mockRestore())
}

describe.each(['acme', 'globex'])("when %s dials, and the caller's clock is ahead,", (dials) => {
  test.each([
    ['a restore', ({ globex, putBack }) => putBack().then(() => stampgate(globex.folder.dir, 'restore', '--record'))],
    ['an old data/', ({ putBack }) => putBack()],
    ['an old folder', ({ globex, putBack }) => putBack().then(() => loseFilesBeside(globex))],
    ['an overwrite of the folder', ({ overwrite }) => overwrite()],
    [
      'an overwrite that lacks the head file',
      ({ globex, overwrite }) => overwrite().then(() => loseFilesBeside(globex)),
    ],
    ['an overwrite and a failed commit', ({ globex, overwrite }) => overwrite().then(() => failACommit(globex))],
    ['a new store', ({ globex }) => loseStore(globex).then(() => loseFilesBeside(globex))],
  ])('the call fails as outcome-unknown after %s', async (_, lose) => {
    const service = await echoService()
    const { acme, globex, ask } = await unstartedCallers(serviceAt(service.url), { dials })
    const [dialler, dialled] = dials === 'acme' ? [acme, globex] : [globex, acme]
    const proxy = await proxyTo(dialled.port)
    Object.assign(dialler.config.peers[dialled.id], { push_to: proxy.url, pull_from: proxy.url })
    acme.clock.step(60_000)
    const putBack = await copyStore(await globex.start())
    await acme.start()
    await globex.resume()
    const call = () => ask('a', { method: 'POST', body: 'once', headers: { 'stampgate-timeout': '100' } })
    expect((await call()).status).toBe(200)

    await sleep(1000)
    const overwrite = copyWhileRunning(globex)

    // From when the request is on its way, nothing that globex says reaches acme.
    const fromGlobex = dials === 'acme' ? 'down' : 'up'
    let isOnItsWay = false
    proxy.passes = (direction, chunk) => {
      isOnItsWay ||= direction !== fromGlobex && chunk.includes('stampgate.request.') && !chunk.includes('"reply')
      return !isOnItsWay || direction !== fromGlobex
    }
    const answer = call()
    await eventually(() => expect(service.requests).toHaveLength(2))
    globex.clock.speed(20)
    await globex.stop()
    globex.clock = new globex.clock.constructor()
    await lose({ globex, putBack, overwrite })
    proxy.passes = () => true
    await globex.resume()
    expect([failureOf(await answer), service.requests.length]).toEqual(['502 outcome-unknown', 2])
    // A call that is open at the moment when a partner reveals the loss fails too.
    await eventually(async () => expect((await call()).status).toBe(200))
  })
})
