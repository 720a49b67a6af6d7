import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { cardsFromRegistry } from '../../src/config/myelin-registry.js'
import { Trust, verify } from '../../src/index.js'
import { Folder } from '../../src/node/folder.js'
import { bin, eventually, freePort, launch, scratch, stampgate } from '../support/environment.js'
import { broker, clientOf, NATS_SERVER } from '../support/nats.js'
import { myelin, party } from '../support/parties.js'

async function run(folder, ...args) {
  const result = await stampgate(folder.dir, ...args)
  expect(result).toMatchObject({ code: 0 })
  return result.stdout
}

/** One organisation, set up as docs/myelin.md says. */
async function organisation(name, location) {
  const [folder, port, server] = [new Folder(scratch()), await freePort(), await broker()]
  const client = await clientOf(server)
  await client.addStream({ subjects: ['federated.>', 'public.>'] })
  const [hub, stack] = [party(`did:mf:hub.${name}`, location), party(`did:mf:stack.${name}.trading`, location)]
  const registry = {
    version: 2,
    identities: [hub, stack].map(({ id, publicKey }) => ({ id, public_key: publicKey })),
    trusted_hubs: [hub.id],
  }
  const [id, file, card] = [
    `did:mf:hub.${name}-gateway`,
    join(folder.dir, 'registry.json'),
    join(folder.dir, 'card.json'),
  ]
  writeFileSync(file, JSON.stringify(registry))
  await run(
    folder,
    'init',
    '--id',
    id,
    '--location',
    location,
    '--vouches-for',
    `${name}.*`,
    '--listen',
    `127.0.0.1:${port}`,
  )
  await run(folder, 'myelin', 'import', file, '--location', location, '--principal', name)
  const settings = `import = ["federated.*.trading.>"]\nnats = { kind = "myelin", servers = ["${server.url}"], stream = "HUB" }`
  writeFileSync(
    folder.configFile,
    `${folder.configText()}\n[peers."${hub.id}"]\nlocation = "${location}"\nclearance = "internal"\n${settings}\n`,
  )
  await run(folder, 'card', '--out', card)
  return { name, id, folder, client, hub, stack, registry, card, url: `http://127.0.0.1:${port}` }
}

describe.skipIf(!NATS_SERVER)('a Myelin hub', () => {
  test('envelopes cross between two brokers with their subject and bytes, and never come back', async () => {
    const [acme, globex] = await Promise.all([organisation('acme', 'DE'), organisation('globex', 'FR')])
    await Promise.all(
      [
        [acme, globex],
        [globex, acme],
      ].map(async ([own, other]) => {
        await run(
          own.folder,
          'peer',
          'add',
          other.card,
          '--yes',
          '--clearance',
          'internal',
          '--push-to',
          other.url,
          '--vouches-for',
          `${other.hub.id},did:mf:stack.${other.name}.*`,
        )
        await run(own.folder, 'route', 'add', '--from', own.hub.id, '--to', other.id, '--topics', 'federated.>')
        await run(own.folder, 'route', 'add', '--from', other.id, '--to', own.hub.id, '--topics', 'federated.>')
        launch(process.execPath, [bin('stampgate'), 'serve', '--dir', own.folder.dir])
      }),
    )
    const subjects = ['federated.acme.trading.trades.filled', 'federated.globex.tasks.review']
    const sent = subjects.map(() => myelin(acme.stack, { payload: { text: '€', big: 1e21 } }))
    await acme.client.persist(subjects[0], '{"garbage')
    await acme.client.persist(
      subjects[0],
      JSON.stringify(myelin(acme.stack, { sovereignty: { data_residency: 'DE' } })),
    )
    for (const [index, envelope] of sent.entries()) await acme.client.persist(subjects[index], JSON.stringify(envelope))

    const arrived = await globex.client.stored(2)
    expect(arrived.map(({ subject }) => subject)).toEqual([subjects[0], 'federated.acme.trades.filled'])
    const gateways = JSON.parse(await run(globex.folder, 'myelin', 'export'))
    expect(gateways.trusted_hubs).toEqual([acme.hub.id])
    const registry = new Trust(
      cardsFromRegistry(gateways, { location: 'EU', principal: 'acme', network: 'acme,acme-gateway,globex-gateway' }),
    )
    for (const [index, message] of arrived.entries()) {
      const envelope = message.json()
      expect({ ...envelope, signed_by: envelope.signed_by.slice(0, 1) }).toEqual({
        ...sent[index],
        extensions: { subject: subjects[index] },
      })
      expect([envelope.signed_by.length, verify(message.string(), registry).ok]).toEqual([3, true])
    }
    const decisions = async ({ folder }) => JSON.parse(await run(folder, 'status', '--json')).decisions
    await eventually(async () =>
      expect(await globex.client.manager.consumers.list('HUB').next()).toMatchObject([
        { num_ack_pending: 0, num_pending: 0 },
      ]),
    )
    expect([await decisions(acme), await decisions(globex)]).toEqual([
      { accepted: 2, 'refused malformed': 1, 'refused residency-violation': 1 },
      { accepted: 2 },
    ])

    // The hub's registry now holds the export too, and its stack has a new key.
    const rekeyed = party(globex.stack.id, 'FR')
    await globex.client.persist(
      'federated.globex.a.b',
      JSON.stringify(myelin(rekeyed, { source: 'globex.trading.desk' })),
    )
    await eventually(async () => expect(await decisions(globex)).toHaveProperty(['refused stamp-signature-invalid']))
    const file = join(globex.folder.dir, 'registry.json')
    const identities = [
      globex.registry.identities[0],
      { id: rekeyed.id, public_key: rekeyed.publicKey },
      ...gateways.identities,
    ]
    writeFileSync(file, JSON.stringify({ version: 2, identities, trusted_hubs: [globex.hub.id, acme.hub.id] }))
    expect(await run(globex.folder, 'myelin', 'import', file, '--location', 'FR', '--principal', 'globex')).toContain(
      '2 cards',
    )
    await eventually(async () => expect((await decisions(globex)).accepted).toBe(3))

    await run(globex.folder, 'key', 'rotate', '--in', '1h')
    const keyAt = async (...at) =>
      JSON.parse(await run(globex.folder, 'myelin', 'export', ...at)).identities.find(({ id }) => id === globex.id)
        .public_key
    expect([await keyAt(), await keyAt('--at', new Date(Date.now() + 7_200_000).toISOString())]).toEqual(
      globex.folder
        .trust()
        .keys(globex.id)
        .map(({ publicKey }) => publicKey),
    )
  })
})
