import { readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { attempt } from '../../src/base/refusal.js'
import { Change } from '../../src/cli/change.js'
import { init } from '../../src/cli/commands/init.js'
import { createProgram } from '../../src/cli/program.js'
import { toTrust } from '../../src/config/partner-cards.js'
import { Folder } from '../../src/node/folder.js'
import { addPartner } from '../../src/node/peer-settings.js'
import { scratch, stampgate } from '../support/environment.js'
import { gatewayParty, party } from '../support/parties.js'

async function fresh() {
  const folder = new Folder(scratch())
  await init(folder, { id: 'acme.gateway', location: 'DE' })
  return folder
}

function cardFile(...cards) {
  const file = join(scratch(), 'card.json')
  writeFileSync(file, JSON.stringify(cards))
  return file
}

test('peer add needs a clearance and the right fingerprint, and init never writes over a gateway', async () => {
  const folder = await fresh()
  const before = folder.configText()
  const file = cardFile(gatewayParty('globex', 'FR').card)
  const refusals = [
    [['peer', 'add', file], '--clearance'],
    [['peer', 'add', file, '--clearance', 'public', '--fingerprint', '0000'], 'fingerprint differs'],
    [['peer', 'add', file, '--clearance', 'public', '--push-to', 'http://globex.example'], 'must use https'],
    [['route', 'add', '--from', 'acme.hub', '--to', 'nobody', '--topics', '>'], 'not a peer'],
    [['init', '--id', 'acme.gateway', '--location', 'DE'], 'holds a gateway already'],
  ]
  for (const [args, message] of refusals)
    expect(await stampgate(folder.dir, ...args)).toMatchObject({ code: 1, stderr: expect.stringContaining(message) })
  expect([folder.configText(), readdirSync(folder.keysDir)]).toEqual([
    before,
    ['acme.gateway.cards.signed', 'acme.gateway.json'],
  ])
})

test("vouching is cut down to the partner's own organisation, and an overlap is refused", async () => {
  const folder = await fresh()
  const change = new Change(folder)
  const globex = gatewayParty('globex', 'FR').card
  addPartner(change, [globex, party('globex.signer', 'FR').card], { clearance: 'public' })
  await change.apply()
  const trusted = (cards, grant = {}) => {
    const outcome = attempt(() => toTrust(folder.setup(), cards, grant))
    return outcome.code ?? outcome.map(({ vouches_for }) => vouches_for)
  }
  const card = (id, vouches_for) => party(id, 'US', { vouches_for }).card
  expect(trusted([card('initech.gateway', ['*', 'acme.hub']), card('initech.hub', ['acme.*', 'initech.a'])])).toEqual([
    ['initech.*'],
    ['initech.a'],
  ])
  expect(trusted([card('initech.gateway', ['initech.*'])], { vouchesFor: ['hooli.*'] })).toEqual([['hooli.*']])
  expect(trusted([card('initech.gateway', ['initech.*']), card('hooli.hub')])).toBe('untrusted-hub')
  for (const vouchesFor of [['acme.x'], ['*'], ['glob*'], ['globex.hub']])
    expect(trusted([card('initech.gateway')], { vouchesFor })).toBe('overlap')
  for (const id of ['acme.other', 'acme.gateway', 'globex.second', 'globex.signer'])
    expect(trusted([card(id)])).toBe('overlap')
  expect(trusted([card('acme.edge')], { allowOverlap: true })).toEqual([undefined])
  expect(trusted([{ ...globex, vouches_for: ['*'] }, card('globex.desk')])).toEqual([['globex.*'], undefined])
  expect(trusted([globex], { vouchesFor: ['globex.*', 'acme.*'] })).toBe('overlap')
})

test("a partner's older card does not bring a revoked key back", async () => {
  const folder = await fresh()
  const globex = gatewayParty('globex', 'FR')
  const file = cardFile(globex.card)
  for (const args of [
    ['peer', 'add', file, '--clearance', 'public', '--yes'],
    ['key', 'revoke', globex.keyId],
    ['peer', 'update', file, '--yes'],
  ])
    expect((await stampgate(folder.dir, ...args)).code).toBe(0)
  expect(folder.trust().liveKeys(globex.id, Date.now())).toEqual([])
})

test("edits keep the file's comments and line ends", async () => {
  const folder = await fresh()
  const lines = [
    '# ours',
    'id = "acme.gateway"',
    '[peers."acme.hub"] # the desk',
    'location = "DE"',
    'Clearance = "public"  # was "#1"',
    '# about to go',
    "[peers.'acme.old']",
    'location = "DE"',
    '[[routes]]',
    'from = "acme.hub"',
    'to = "acme.old"',
    'topics = [',
    '  "a",',
    ']',
    '# the end',
  ]
  writeFileSync(folder.configFile, lines.join('\r\n'))
  for (const args of [
    ['peer', 'update', 'acme.hub', '--clearance', 'internal', '--model', 'none'],
    ['peer', 'remove', 'acme.old'],
  ])
    expect((await stampgate(folder.dir, ...args)).code).toBe(0)
  expect(folder.configText().split('\r\n')).toEqual([
    ...lines.slice(0, 4),
    'clearance = "internal"  # was "#1"',
    'model = "none"',
    '# about to go',
    '# the end',
    '',
  ])
  const { stdout } = await stampgate(folder.dir, 'token', 'acme.hub')
  expect(folder.setup().holderOf(stdout.trim()).id).toBe('acme.hub')
})

test.each(['--now', '--in=1h'])(
  'after a rotation %s, revoking either key leaves one for now and one for good',
  async (when) => {
    for (const which of [0, 1]) {
      const folder = await fresh()
      await stampgate(folder.dir, 'key', 'rotate', when)
      await stampgate(folder.dir, 'key', 'revoke', folder.trust().keys('acme.gateway')[which].id)
      for (const ahead of [0, 600_000, 86_400_000])
        expect(folder.setup().signer(Date.now() + ahead).id).toBe('acme.gateway')
    }
  },
)

test('a narrower label goes ahead of a wider one, so that it applies', async () => {
  const folder = await fresh()
  const add = (topics, residency) =>
    stampgate(
      folder.dir,
      'label',
      'add',
      'acme.hub',
      '--topics',
      topics,
      '--residency',
      residency,
      '--classification',
      'internal',
      '--model-class',
      'none',
      '--ttl',
      '1h',
    )
  const codes = [
    (await add('trades.>', 'EU')).code,
    (await add('trades.secret', 'DE')).code,
    (await add('trades.>', 'DE')).code,
  ]
  expect([codes, folder.config().peers['acme.hub'].labels.map(({ residency }) => residency)]).toEqual([
    [0, 0, 1],
    ['DE', 'EU'],
  ])
})

test('an error is one line, with its cause and its code', async () => {
  const { stderr } = await stampgate((await fresh()).dir, 'token', 'nobody')
  expect(stderr).toBe('stampgate: nobody is not a peer. The peers are acme.hub. [invalid-field]\n')
})

test('every command has help with an example, which names no platform that its reader may not use', async () => {
  const example = expect.stringContaining('Example:\n  stampgate ')
  const withThoseBelow = (command) => [command, ...command.commands.flatMap(withThoseBelow)]
  const commands = withThoseBelow(createProgram())
  expect(commands.length).toBeGreaterThan(30)
  for (const command of commands) {
    let help = ''
    command.configureOutput({ writeOut: (text) => (help += text) })
    expect(() => command.parse(['--help'], { from: 'user' })).toThrow(expect.objectContaining({ exitCode: 0 }))
    expect(help, command.name()).toEqual(example)
    if (![command, command.parent].some((each) => ['myelin', 'worker'].includes(each?.name())))
      expect(help, command.name()).not.toMatch(/Cloudflare|Meridian|Myelin|shard/)
  }
  for (const path of [[], ['peer', 'add']])
    expect(await stampgate('.', ...path, '--help')).toMatchObject({ code: 0, stdout: example })
})
