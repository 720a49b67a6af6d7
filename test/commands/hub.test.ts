import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { initHub } from '../../src/cli/commands/hub.js'
import { init } from '../../src/cli/commands/init.js'
import { generateAgeKey } from '../../src/envelope/age.js'
import { Folder } from '../../src/node/folder.js'
import { Service } from '../../src/node/service.js'
import { foundIn } from '../support/data-folder.js'
import { jsonLines, mockServer, scratch, stampgateWith, verifyChain } from '../support/environment.js'

const POLICY = '--classification internal --residency EU --model-class frontier-ok --ttl 1h'

/** A gateway's folder, acme, and a way to run commands in it and beside it. */
async function organisation() {
  const cwd = scratch()
  const folder = (name) => new Folder(join(cwd, name))
  await init(folder('acme'), { id: 'acme.gateway', location: 'DE', listen: '127.0.0.1:0' })
  const attempt = (line) => stampgateWith({ cwd }, ...line.split(' '))
  const run = async (line) => {
    const { code, stdout, stderr } = await attempt(line)
    expect(code, stderr).toBe(0)
    return stdout
  }
  return { cwd, folder, attempt, run }
}

test('two hubs with folders of their own exchange sealed envelopes, across a rotation', async () => {
  const { cwd, folder, attempt, run } = await organisation()
  for (const hub of ['desk', 'risk']) {
    await run(`${hub} hub init --id acme.${hub} --location DE`)
    await run(`acme peer add ${hub}/keys/acme.${hub}.json --clearance internal --yes`)
  }
  await run('acme route add --from acme.desk --to acme.risk --topics deals.>')
  await run('acme card --out acme.json')
  const service = await Service.open(folder('acme'), () => undefined)
  onTestFinished(() => service.stop())
  const url = await service.start()
  await Promise.all(['desk', 'risk'].map((hub) => run(`${hub} hub trust acme.json --url ${url} --yes`)))
  const publish = (text) => run(`desk publish deals.bid ${text} --seal-for acme.risk ${POLICY}`)
  expect(await publish('THE-FIRST')).toContain('released to acme.risk')

  const [old] = readdirSync(folder('risk').secretsDir).filter((name) => name.endsWith('.agekey'))
  expect(statSync(join(folder('risk').secretsDir, old)).mode & 0o777).toBe(0o600)
  await run('risk key rotate --now --post-quantum')
  await run('risk card --out risk.json')
  await run('acme peer update risk.json --yes')
  expect(await run('desk hub trust risk.json --yes')).toContain('post-quantum age key')
  await publish('THE-SECOND')

  const lines = await run('risk subscribe --until-live')
  expect(jsonLines(lines).map((line) => Object.keys(line))).toEqual(
    Array(2).fill(['type', 'cursor', 'envelope', 'attributes']),
  )
  expect(
    jsonLines(await run('risk subscribe --until-live --opened')).map(({ opened }) => atob(opened.payload)),
  ).toEqual(['THE-FIRST', 'THE-SECOND'])
  writeFileSync(join(cwd, 'received.jsonl'), lines)
  expect((await verifyChain('--keys', folder('risk').keysDir, join(cwd, 'received.jsonl'))).code).toBe(0)
  expect(await attempt(`risk subscribe --until-live --payload --age-key risk/secrets/${old}`)).toMatchObject({
    code: 1,
    stdout: 'THE-FIRST\n',
    stderr: expect.stringMatching(/--skip-refused.*seal-unreadable/),
  })
  expect(foundIn(folder('acme').dir, ['AGE-SECRET-KEY', 'THE-FIRST'])).toEqual([])

  const [digest] = /[0-9a-f]{64}/.exec(await publish('THE-THIRD'))
  expect((await attempt('desk erase some-id')).stderr).toContain('Give --digest')
  expect((await attempt(`risk erase --digest ${digest}`)).stderr).toContain('[not-found]')
  expect(await run(`desk erase --digest ${digest}`)).toBe(`Erased: ${digest}\n  cancelled for acme.risk\n`)
  expect(await run('risk subscribe --until-live --payload')).toBe('THE-FIRST\nTHE-SECOND\n')
})

test("a known key's age key is never swapped or dropped, and no gateway comes by a hub's keys", async () => {
  const { cwd, folder, attempt, run } = await organisation()
  const card = await initHub(folder('desk'), { id: 'acme.desk', location: 'DE' })
  const offer = (age_recipient, command) => {
    writeFileSync(join(cwd, 'offer.json'), JSON.stringify({ ...card, keys: [{ ...card.keys[0], age_recipient }] }))
    return attempt(`acme peer ${command} --clearance internal offer.json`)
  }
  const [own, other] = [card.keys[0].age_recipient, (await generateAgeKey()).recipient]
  const [, fingerprint] = /Fingerprint: (.*)/.exec(await run('desk card --out desk.json'))
  const checked = `add --fingerprint ${fingerprint.replaceAll(' ', '')}`
  expect((await offer(other, checked)).stderr).toContain('fingerprint-mismatch')
  expect((await offer(own, checked)).code).toBe(0)
  expect((await offer(other, 'update --yes')).stderr).toContain('changes the age key')
  expect((await offer(undefined, 'update --yes')).code).toBe(0)
  expect(readFileSync(join(cwd, 'acme/keys/acme.desk.json'), 'utf8')).toContain(own)
  expect(await run('acme card')).toContain(own)

  for (const line of [
    'acme key rotate --id acme.desk',
    'acme hub init --id acme.x --location DE',
    'desk init --id acme.gateway --location DE',
  ])
    expect((await attempt(line)).stderr).toMatch(/hub's keys|keys of a hub/)
  await run(`desk key revoke ${folder('desk').privateKeys()[0].keyId} --at 2020-01-01`)
  expect([folder('desk').ageKeys().length, folder('desk').trust().liveKeys(card.id, Date.now())]).toEqual([
    2,
    [expect.objectContaining({ ageRecipient: expect.stringMatching(/^age1/) })],
  ])
})

test('a sealed label goes ahead of a plain one that it crosses, and plaintext is refused before it is sent', async () => {
  const { folder, attempt, run } = await organisation()
  await run(`acme label add acme.hub --topics *.bid ${POLICY}`)
  expect(await run(`acme label add acme.hub --topics deals.* --sealed ${POLICY}`)).toContain('sealed only')
  expect(folder('acme').config().peers['acme.hub'].labels[0]).toMatchObject({ topics: ['deals.*'], sealed: true })
  const url = await mockServer((_request, _body, response) => response.writeHead(400).end())
  expect((await attempt(`acme publish deals.bid text --url ${url}`)).stderr).toContain('[seal-required]')
})

test('a second --residency is refused, since it would silently replace the first', async () => {
  const { attempt } = await organisation()
  const twice = `${POLICY} --residency CH`
  const runs = await Promise.all([
    attempt(`acme publish deals.bid text ${twice}`),
    attempt(`acme label add acme.hub --topics deals.* ${twice}`),
  ])
  for (const { code, stderr } of runs)
    expect([code > 0, stderr]).toEqual([true, expect.stringContaining('given twice. Join places with a comma')])
})

test("no key in a gateway's file can read for a hub whose own file was taken, before it or after", async () => {
  const { cwd, folder, run } = await organisation()
  const hub = (name, id) => initHub(folder(name), { id, location: 'DE' })
  const [, real, fake] = [
    await hub('desk', 'acme.desk'),
    await hub('risk', 'acme.risk'),
    await hub('fake', 'acme.risk'),
  ]
  const keys = [...real.keys, ...fake.keys]
  writeFileSync(
    join(cwd, 'acme.json'),
    JSON.stringify([folder('acme').trust().card('acme.gateway'), { ...real, keys }]),
  )
  const trust = async (file) => {
    const printed = await run(`desk hub trust ${file} --yes`)
    return [printed.includes('Left out a key for acme.risk'), folder('desk').trust().card('acme.risk').keys]
  }
  expect(await trust('acme.json')).toEqual([false, keys])
  expect(await trust('risk/keys/acme.risk.json')).toEqual([true, real.keys])
  expect(await trust('acme.json')).toEqual([true, real.keys])
  await run('risk key rotate --now')
  expect(await trust('risk/keys/acme.risk.json')).toEqual([false, [expect.anything(), expect.anything()]])
})

test('first-hand.txt protects its readers however it is typed, and an entry that protects nobody is refused', async () => {
  const { cwd, folder, attempt, run } = await organisation()
  const hub = (name, id) => initHub(folder(name), { id, location: 'DE' })
  const [, real, fake] = [
    await hub('desk', 'acme.desk'),
    await hub('risk', 'acme.risk'),
    await hub('fake', 'acme.risk'),
  ]
  const offered = [folder('acme').trust().card('acme.gateway'), { ...real, keys: [...real.keys, ...fake.keys] }]
  writeFileSync(join(cwd, 'acme.json'), JSON.stringify(offered))
  await run('desk hub trust risk/keys/acme.risk.json --yes')
  const trustWith = async (text) => {
    writeFileSync(join(cwd, 'desk/first-hand.txt'), text)
    const result = await attempt('desk hub trust acme.json --yes')
    expect(folder('desk').trust().card('acme.risk').keys).toEqual(real.keys)
    return result
  }
  for (const text of ['ACME.RISK', 'acme.desk,acme.risk,', '\ufeff# by phone\r\n"Acme.Risk"; acme.desk # ours\r\n'])
    expect(await trustWith(text)).toMatchObject({ code: 0 })
  expect((await trustWith('\n')).stderr).toContain('lists no hub')
  expect(await trustWith('acme.desk\nacme.rsik\n')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('first-hand.txt: Line 2 has "acme.rsik", which names no card'),
  })
})
