import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { eventually, mockServer, range, scratch, sleep } from '../support/environment.js'
import { chain, fails, federation, organisation, payloads, startAll } from '../support/federation.js'
import { DAY, eventsOf, MINUTE } from '../support/scenario.js'

const addMember = (gateway, { id }) => gateway.run('peer', 'add', id, '--clearance', 'internal')

function fileWith(text) {
  const file = join(scratch(), 'directory.json')
  writeFileSync(file, text)
  return file
}

test('ten organisations federate, and each then sends to the next after `peer add ID` and a route', async () => {
  const gateways = []
  for (const index of range(10)) gateways.push(await organisation(`clinic${index}`))
  await federation(gateways)
  for (const [index, gateway] of gateways.entries()) {
    const [before, next] = [gateways.at(index - 1), gateways[(index + 1) % 10]]
    for (const other of [before, next]) await addMember(gateway, other)
    await gateway.route(gateway.hub.id, next.id)
    await gateway.route(before.id, gateway.hub.id)
  }
  await startAll(gateways.slice(1))
  expect(await gateways[0].run('check')).toMatch(/ok +clinic1.gateway +push +accepts our key/)
  await gateways[0].resume()
  for (const gateway of gateways) await gateway.publish(gateway.id)
  for (const [index, gateway] of gateways.entries())
    expect(await payloads(gateway.hubClient(), 1)).toEqual([gateways.at(index - 1).id])
})

test('a gateway follows the URL, reports an older version there, and goes on when the host is down and the directory expires', async () => {
  const [acme, globex, late] = [await organisation('acme'), await organisation('globex'), await organisation('late')]
  const office = await federation([acme, globex])
  const first = readFileSync(office.file)
  let served = first
  const host = await mockServer((_, __, response) => response.writeHead(served ? 200 : 503).end(served))
  await acme.run('join', `${host}/directory.json`)
  await addMember(acme, globex)
  await addMember(globex, acme)
  await acme.route(acme.hub.id, globex.id)
  await globex.route(acme.id, globex.hub.id)
  await startAll([acme, globex])

  await office.run('federation', 'add', (await late.card()).file, '--yes')
  await office.run('federation', 'sign', '--expires', '1s')
  served = readFileSync(office.file)
  await globex.holds('test-net', 2, 6 * MINUTE)
  const restart = () => acme.stop().then(() => acme.resume())
  served = first
  await restart()
  await eventually(async () => expect((await acme.problems())['older-version']).toContain("the directory's URL"))
  served = undefined
  await restart()
  await sleep(1000)
  expect(eventsOf(acme, 'directory-not-fetched')).toHaveLength(1)
  expect(await globex.problems()).toHaveProperty('directory-expired')
  await fails(globex.folder.dir, 'directory-expired', 'peer', 'add', late.id, '--clearance', 'public')
  await fails(late.folder.dir, 'directory-expired', 'join', office.file, '--yes')
  await acme.publish('all the same')
  expect(await payloads(globex.hubClient(), 1)).toEqual(['all the same'])
})

test('a failing poll, and a directory in its last week, are warnings until they are mended', async () => {
  const acme = await organisation('acme')
  const office = await federation([acme])
  let isUp = true
  const host = await mockServer((_, __, response) =>
    response.writeHead(isUp ? 200 : 503).end(readFileSync(office.file)),
  )
  await acme.run('join', `${host}/directory.json`)
  await startAll([acme])
  const comesTo = (...codes) => eventually(async () => expect(Object.keys(await acme.problems())).toEqual(codes))
  isUp = false
  acme.clock.pass(5 * MINUTE)
  await comesTo('directory-not-fetched')
  expect(await acme.run('status')).toContain('WARNING directory-not-fetched: ')
  expect(await acme.run('check')).toContain('note  directory-not-fetched: ')
  isUp = true
  acme.clock.pass(5 * MINUTE)
  await comesTo()

  acme.clock.pass(24 * DAY)
  await comesTo('directory-expiring')
  await office.run('federation', 'sign', '--expires', '60d')
  acme.clock.pass(5 * MINUTE)
  await comesTo()
})

test("a known member's root changes with the old root's signature or a confirmation, and not by the directory", async () => {
  const [acme, globex, impostor] = [
    await organisation('acme'),
    await organisation('globex'),
    await organisation('globex'),
  ]
  const office = await federation([acme, globex])
  await addMember(acme, globex)
  await addMember(globex, acme)
  await startAll([acme, globex])
  const lists = async (gateway) => {
    await office.run('federation', 'add', (await gateway.card()).file, '--yes', '--new-root')
    await office.run('federation', 'sign')
    await acme.run('join', office.file)
  }
  const listed = readFileSync(join(office.dir, 'federation.json'), 'utf8')
  await fails(office.dir, 'root-changed', 'federation', 'add', (await impostor.card()).file, '--yes')
  expect(readFileSync(join(office.dir, 'federation.json'), 'utf8')).toBe(listed)
  await lists(impostor)
  expect((await acme.problems())['root-changed']).toContain('globex.gateway')
  await eventually(async () => expect((await globex.problems())['root-changed']).toContain('is not ours'))
  await fails(globex.folder.dir, 'root-changed', 'join', office.file)

  await globex.run('key', 'root', '--replace')
  await lists(globex)
  await eventually(async () => expect(await acme.problems()).toEqual({}))

  await globex.run('key', 'root', '--lost')
  await lists(globex)
  expect(await acme.problems()).toHaveProperty('root-changed')
  await acme.run('peer', 'update', (await globex.card()).file, '--yes')
  await globex.run('key', 'rotate', '--now')
  await acme.holds(globex.id, 2)
  expect(await acme.problems()).toEqual({})
})

test('a gateway that moves to another federation keeps the peers that are not in it', async () => {
  const [acme, globex] = [await organisation('acme'), await organisation('globex')]
  await federation([acme, globex])
  await addMember(acme, globex)
  expect(await acme.run('peer', 'list')).toMatch(/globex.gateway +member/)
  const other = await federation([await organisation('initech')])
  await acme.run('join', other.file, '--new-signer', '--fingerprint', other.fingerprint)
  expect(await acme.run('peer', 'list')).toMatch(/globex.gateway +gateway/)
})

test('the commands refuse a wrong directory by name, and read one that an editor has saved', async () => {
  const [acme, globex] = [await organisation('acme'), await organisation('globex')]
  const office = await federation([acme])
  const other = await federation([globex])
  const first = readFileSync(office.file, 'utf8')
  await office.run('federation', 'sign')
  await acme.run(
    'join',
    fileWith(
      `\ufeff${JSON.stringify(JSON.parse(readFileSync(office.file, 'utf8')), null, 4).replaceAll('\n', '\r\n')}`,
    ),
  )
  const rival = await organisation('acme', undefined, '--id', 'acme.second')
  for (const [dir, code, ...args] of [
    [acme.folder.dir, 'older-version', 'join', fileWith(first)],
    [acme.folder.dir, 'wrong-signer', 'join', other.file, '--yes'],
    [acme.folder.dir, 'document-invalid', 'join', fileWith(first.replace('"EU"', '"US"'))],
    [acme.folder.dir, 'document-invalid', 'join', (await globex.card()).file],
    [acme.folder.dir, 'document-too-large', 'join', fileWith(' '.repeat(4e6))],
    [acme.folder.dir, 'malformed', 'join', fileWith(first.slice(0, 200))],
    [acme.folder.dir, 'invalid-field', 'peer', 'add', globex.id, '--clearance', 'public'],
    [rival.folder.dir, 'fingerprint-mismatch', 'join', office.file, '--fingerprint', other.fingerprint],
    [rival.folder.dir, 'not-confirmed', 'join', office.file],
    [office.dir, 'overlap', 'federation', 'add', (await rival.card()).file, '--yes'],
    [office.dir, 'folder-in-use', 'federation', 'init', '--name', 'again'],
  ])
    await fails(dir, code, ...args)

  const members = range(10_001).map((index) => ({ id: `m${index}.g`, root: JSON.parse(first).root, location: 'DE' }))
  writeFileSync(join(office.dir, 'federation.json'), JSON.stringify({ name: 'test-net', members }))
  expect(await fails(office.dir, 'invalid-field', 'federation', 'sign')).toContain('at most 10000')
})

test("a removed member's stamps are refused by way of a partner too, even after `peer remove`", async () => {
  const [lab, relay, clinic] = await chain([
    await organisation('lab'),
    await organisation('relay'),
    await organisation('clinic'),
  ])
  const office = await federation([lab, clinic])
  await office.run('federation', 'remove', lab.id)
  await office.run('federation', 'sign')
  await clinic.run('join', office.file)
  await clinic.run('peer', 'remove', lab.id)
  await startAll([lab, relay, clinic])
  await lab.publish('by way of the relay')
  await relay.expectPeer(clinic.id, { parked_by_code: { 'member-removed': 1 } })
})

test('one `route add` serves several members, `check` names a removed one, and a directory is not taken for a card', async () => {
  const gateways = [await organisation('acme'), await organisation('globex'), await organisation('initech')]
  const [acme, globex, initech] = gateways
  const office = await federation(gateways)
  for (const other of [globex, initech]) await addMember(acme, other)
  await acme.route(acme.hub.id, globex.id, '--to', initech.id)
  await acme.route(`${globex.id},${initech.id},${globex.id}`, acme.hub.id)
  const withTypo = ['--from', globex.id, '--to', `${initech.id},nobody`, '--topics', '>']
  await expect(acme.run('route', 'add', ...withTypo)).rejects.toThrow()
  expect(acme.folder.config().routes.map(({ from, to }) => [from, to])).toEqual([
    [acme.hub.id, globex.id],
    [acme.hub.id, initech.id],
    [globex.id, acme.hub.id],
    [initech.id, acme.hub.id],
  ])

  await office.run('federation', 'remove', initech.id)
  await office.run('federation', 'sign')
  await acme.run('join', office.file)
  expect(await acme.run('check', '--offline')).toContain('note  initech.gateway has been removed from the directory')
  const refusal = await fails(acme.folder.dir, 'invalid-field', 'peer', 'add', office.file, '--clearance', 'public')
  expect(refusal).toContain('Run `stampgate join` with it')
})
