import { describe, expect, test } from 'vitest'
import { about, eraseSubject, expectStates } from '../support/data-subjects.js'
import { stampgate } from '../support/environment.js'
import { route, single } from '../support/gateway.js'
import { broker, clientOf, NATS_SERVER } from '../support/nats.js'
import { unsigned } from '../support/parties.js'
import { reload } from '../support/scenario.js'

describe.skipIf(!NATS_SERVER)('a hub on NATS', () => {
  test('counts as told of an erasure only once it has answered', async () => {
    const server = await broker('', { jetstream: false })
    const { nats, hear } = await clientOf(server)
    await hear('federated.>')
    const bus = { location: 'DE', clearance: 'internal', nats: { kind: 'meridian', servers: [server.url] } }
    const gateway = await single({ peers: { 'acme.bus': bus }, routes: [route('acme.hub', 'acme.bus')] })
    const envelope = unsigned('personal')
    await gateway.send('acme.hub', [envelope])
    await gateway.expectPeer('acme.bus', { delivered: 1 })
    const { stdout } = await stampgate(gateway.folder.dir, 'erase', envelope.meta.message_id)
    expect(stdout).toMatch(/^Erased: \w{64}\n {2}cancelled for acme.reader\n {2}passing it on to acme.bus\n/)
    await gateway.expectPeer('acme.bus', { erasures_unconfirmed: 1 })

    const heard = await hear('stampgate.erased')
    nats.subscribe('stampgate.erased', { callback: (_, message) => message.respond() })
    await nats.flush()
    await reload(gateway)
    await gateway.expectPeer('acme.bus', { erasures_unconfirmed: 0, erasures_pending: 0 })
    expect(heard[0].json()).toMatchObject({ type: 'erased', message_id: envelope.meta.message_id })
  })

  test('is told of a person on a subject of its own', async () => {
    const server = await broker('', { jetstream: false })
    const { nats, hear } = await clientOf(server)
    await hear('federated.>')
    const bus = { location: 'DE', clearance: 'internal', nats: { kind: 'meridian', servers: [server.url] } }
    const gateway = await single({ peers: { 'acme.bus': bus }, routes: [route('acme.hub', 'acme.bus')] })
    const heard = await hear('stampgate.erased-subject')
    nats.subscribe('stampgate.*', { callback: (_, message) => message.respond() })
    await nats.flush()
    await gateway.send('acme.hub', [about('P1')])
    await gateway.expectPeer('acme.bus', { delivered: 1 })
    const request_id = await eraseSubject(gateway, 'P1')
    await expectStates(gateway, request_id, { 'acme.bus': 'told' })
    expect(heard[0].json()).toMatchObject({ type: 'erased-subject', data_subject: 'acme:P1', request_id })
  })
})
