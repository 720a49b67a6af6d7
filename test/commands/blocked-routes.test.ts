// A label that bars a route is reported, and the commands that the report names do unblock the route.
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { init } from '../../src/cli/commands/init.js'
import { Folder } from '../../src/node/folder.js'
import { scratch, stampgate } from '../support/environment.js'
import { route, single, unstartedPair } from '../support/gateway.js'
import { hub, unsigned } from '../support/parties.js'

const label = (topics, more) => ({
  topics,
  classification: 'internal',
  residency: 'EU',
  model_class: 'frontier-ok',
  ttl_seconds: 60,
  ...more,
})
const commandsIn = (text) =>
  [...text.matchAll(/`stampgate (.*?)`/g)].map(([, line]) => line.replaceAll("'", '').split(' '))

test.each([
  ['model', '--classification public --residency EU --model-class local-only', 'peer update acme.erp --model local`'],
  [
    'model and clearance',
    '--classification restricted --residency EU --model-class none',
    'peer update acme.erp --clearance restricted --model none`',
  ],
  ['location', '--classification public --residency DE --model-class frontier-ok', '--residency DE,FR'],
])(
  "check fails a route that the peer's %s blocks, and passes after the command that it names",
  async (_, policy, fix) => {
    const dir = join(scratch(), 'acme')
    await init(new Folder(dir), { id: 'acme.gateway', location: 'DE', listen: '127.0.0.1:0' })
    const run = (line) => stampgate(dir, ...line.split(' '))
    await run('peer add --hub acme.erp --location FR --clearance internal')
    await run(`label add acme.hub --topics trades.> ${policy} --ttl 1h`)
    expect((await run('route add --from acme.hub --to acme.erp --topics trades.*')).stdout).toMatch(
      /^Added the route.\nNothing can flow/,
    )
    const { code, stdout } = await run('check --offline')
    expect([code, stdout]).toEqual([
      1,
      expect.stringContaining('FAIL  Nothing can flow on the route from acme.hub to acme.erp'),
    ])
    expect(stdout).toContain(fix)

    for (const command of commandsIn(stdout)) expect(await stampgate(dir, ...command)).toMatchObject({ code: 0 })
    expect(await run('check --offline')).toMatchObject({ code: 0, stdout: expect.not.stringContaining('flow') })
    expect((await run('check --topic trades.new')).stdout).toContain('yes  acme.erp')
  },
)

test('a route that carries some of its topics gets a note, and a call is checked in both directions', async () => {
  const local = { model_class: 'local-only' }
  const labels = [label(['hr.menu']), label(['hr.>'], local), label(['ask'], local)]
  const peers = {
    ...hub('acme.hr', 'DE', { labels, model: 'frontier' }),
    ...hub('acme.erp', 'DE', { model: 'frontier' }),
    ...hub('acme.tool', 'DE', { labels: [label(['price'], local)] }),
  }
  const routes = [
    route('acme.hr', 'acme.erp', ['hr.menu']),
    route('acme.hr', 'acme.erp', ['hr.*']),
    { ...route('acme.hr', 'acme.tool', ['ask']), calls: true },
    { ...route('acme.erp', 'acme.tool', ['price']), calls: true },
  ]
  const { folder } = await single({ peers, routes })
  const { stdout } = await stampgate(folder.dir, 'check', '--offline')
  expect(stdout.split('\n').filter((line) => line.includes('flow'))).toEqual([
    expect.stringMatching(/^note .* for hr\.\*\. The label of acme.hr for hr\.> .*update acme.erp --model local/),
    expect.stringMatching(/^FAIL .* for calls .* The label of acme.hr for ask .*update acme.hr --model local/),
    expect.stringMatching(/^FAIL .* for calls .* The label of acme.tool for price .*update acme.erp --model local/),
  ])
})

test('a refusal names the command that fixes it, and tells a partner nothing about our peers', async () => {
  const { acme, globex } = await unstartedPair()
  Object.assign(globex.config.peers, hub('globex.hub', 'FR', { model: 'frontier' }), hub('globex.desk', 'FR'))
  globex.config.routes.push(route('globex.desk', 'globex.hub'))
  await globex.start()
  const envelope = () => unsigned('x', { model_class: 'local-only' })
  const refusalFor = (client) => client.publish(envelope()).catch((error) => error.message)
  const fix = '`stampgate peer update globex.hub --model local`'
  expect(await refusalFor(globex.client('globex.desk'))).toContain(fix)

  const toPartner = await refusalFor(globex.client(acme.self))
  expect(toPartner).not.toContain('globex.hub')
  expect((await stampgate(globex.folder.dir, ...commandsIn(toPartner)[0])).stdout).toContain(fix)
})

test('`route add` says that one topic flows, and that several flow', async () => {
  const { folder } = await single()
  const add = (topics) =>
    stampgate(folder.dir, 'route', 'add', '--from', 'acme.hub', '--to', 'acme.reader', '--topics', topics)
  expect((await add('orders')).stdout).toContain('orders now flows from')
  expect((await add('orders,scans')).stdout).toContain('orders, scans now flow from')
})

test('`publish` in a folder with several hubs asks for --as', async () => {
  const { folder } = await single()
  for (const id of ['acme.hub', 'acme.reader']) await stampgate(folder.dir, 'token', id)
  expect((await stampgate(folder.dir, 'publish', 'orders', 'x')).stderr).toContain(
    'several hubs. Choose one with --as: acme.hub or acme.reader.',
  )
})
