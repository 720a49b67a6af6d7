// Gateways that are made and joined only by the commands, as an operator would do it.
import { cpSync } from 'node:fs'
import { join } from 'node:path'
import { expect, inject } from 'vitest'
import { readText } from '../../src/node/files.js'
import { Client, loadCards } from '../../src/node/index.js'
import { eventually, scratch, stampgate } from './environment.js'
import { TestGateway } from './gateway.js'
import { textOf, unsigned } from './parties.js'

/** Runs a command that must succeed, and returns what it printed. */
async function succeeds(dir, ...args) {
  const { code, stdout, stderr } = await stampgate(dir, ...args)
  expect({ args, code, stderr: code ? stdout + stderr : '' }).toEqual({ args, code: 0, stderr: '' })
  return stdout
}

export const fails = async (dir, code, ...args) => {
  const result = await stampgate(dir, ...args)
  expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining(`[${code}]`) })
  return result.stderr
}

export const fingerprintIn = (text) => /Fingerprint: (.*)/.exec(text)[1]

/** A gateway from `stampgate init`. It is not started. */
export async function organisation(name, runtime = inject('runtime'), ...flags) {
  const gateway = await TestGateway.make({ id: `${name}.gateway` }, {}, [], runtime)
  const { folder, port, store } = gateway
  const run = (...args) => succeeds(folder.dir, ...args)
  const where = runtime === 'workerd' ? ['--edge-residency', 'storage-only'] : store ? ['--store', store] : []
  await run('init', '--id', gateway.id, '--location', 'EU', '--listen', `127.0.0.1:${port}`, ...where, ...flags)
  const hub = { id: `${name}.hub`, token: readText(folder.tokenFile(`${name}.hub`)).trim() }
  return Object.assign(gateway, {
    hub,
    run,
    adminToken: folder.adminToken(),
    /** A command that changes the folder. A Worker is then deployed again. */
    async does(...args) {
      const printed = await run(...args)
      if (runtime === 'workerd' && gateway.running) await gateway.stop().then(() => gateway.resume())
      return printed
    },
    async card() {
      const file = join(scratch(), `${name}.card.json`)
      return { file, fingerprint: fingerprintIn(await run('card', '--out', file)) }
    },
    async trusts(other, ...more) {
      const { file, fingerprint } = await other.card()
      await run('peer', 'add', file, '--fingerprint', fingerprint, '--clearance', 'internal', ...more)
    },
    route: (from, to, ...more) => run('route', 'add', '--from', from, '--to', to, '--topics', '>', ...more),
    publish: (text) => gateway.send(hub, [unsigned(text)]),
    /** A copy of its cards as they are now. */
    copyOfCards() {
      const dir = scratch()
      cpSync(folder.keysDir, dir, { recursive: true, filter: (file) => !file.endsWith('.signed') })
      return dir
    },
    /** Its hub's client, which is given these cards and never any others. */
    hubClient: (cards = loadCards(folder.keysDir).cards) =>
      new Client({ url: gateway.url, gateway: gateway.id, cards, token: hub.token }),
    versionOf: async (id) =>
      (await gateway.admin('documents')).held.find((each) => each.document.id === id)?.document.version,
    holds: (id, version, ms = 60_000) =>
      eventually(async () => expect(await gateway.versionOf(id)).toBe(version), ms, 250),
    problems: async () =>
      Object.fromEntries((await gateway.admin('status')).problems.map(({ code, message }) => [code, message])),
  })
}

/** Everything flows from the first gateway's hub, through each gateway in turn, to the last one's hub. */
export async function chain(gateways, link = 'push') {
  for (const [index, gateway] of gateways.entries()) {
    const [before, next] = [gateways[index - 1], gateways[index + 1]]
    for (const earlier of gateways.slice(0, index))
      await gateway.trusts(earlier, ...(link === 'pull' && earlier === before ? ['--pull-from', before.url] : []))
    if (next) await gateway.trusts(next, ...(link === 'push' ? ['--push-to', next.url] : []))
    await gateway.route(before?.id ?? gateway.hub.id, next?.id ?? gateway.hub.id, '--origins', '*')
  }
  return gateways
}

export const startAll = (gateways) => Promise.all(gateways.map((gateway) => gateway.resume()))

/** The payloads of the next `count` envelopes of a client's named subscription. */
export async function payloads(client, count) {
  const texts = []
  for await (const delivery of client.subscribe({ name: 'reader', signal: AbortSignal.timeout(90_000) })) {
    delivery.ack()
    if (texts.push(textOf(delivery.envelope)) === count) break
  }
  return texts
}

/** A signed directory of these gateways, which each of them has joined. */
export async function federation(gateways, ...signFlags) {
  const dir = scratch()
  const office = { dir, file: join(dir, 'directory.json'), run: (...args) => succeeds(dir, ...args) }
  const fingerprint = fingerprintIn(await office.run('federation', 'init', '--name', 'test-net'))
  for (const gateway of gateways) {
    const card = await gateway.card()
    await office.run('federation', 'add', card.file, '--url', gateway.url, '--fingerprint', card.fingerprint)
  }
  await office.run('federation', 'sign', ...signFlags)
  for (const gateway of gateways) await gateway.run('join', office.file, '--fingerprint', fingerprint)
  return { ...office, fingerprint }
}
