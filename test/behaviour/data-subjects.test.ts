// Saying whom an envelope is about, and erasing that person everywhere.

import { createHash } from 'node:crypto'
import { describe, expect, test } from 'vitest'
import { attributesOf, withAttributes } from '../../src/envelope/attributes.js'
import { createReply } from '../../src/envelope/call.js'
import { comparableSubject } from '../../src/envelope/data-subjects.js'
import { derive } from '../../src/envelope/stamped/compose.js'
import { signStatement } from '../../src/evidence/statement.js'
import { ledgerOf } from '../support/audit.js'
import { callers, echoService, expectClosed, openCall, reading, serviceAt, streamingService } from '../support/calls.js'
import { foundInStore } from '../support/data-folder.js'
import {
  about,
  catchUp,
  eraseSubject,
  expectStates,
  federation,
  passOn,
  requestBy,
  traceRequest,
  traceSubject,
  unstartedFederation,
} from '../support/data-subjects.js'
import { eventually, mockServer, range } from '../support/environment.js'
import { traceOf } from '../support/erasure.js'
import {
  bytesOf,
  expectNoParts,
  fetchPayload,
  MiB,
  PART,
  publishParts,
  putFile,
  putPart,
  smallFile,
  storedParts,
} from '../support/files.js'
import { ADMIN_TOKEN, partner, route, single, TestGateway } from '../support/gateway.js'
import { gatewayParty, hub, POLICY, party, unsigned } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'
import { queueAt } from '../support/queue.js'
import { auditClean } from '../support/scenario.js'

const READER = 'acme.reader'
const OTHERS = ['globex', 'lab'].map((name) => gatewayParty(name, 'EU'))

const subjectsOf = (envelopes) => envelopes.map((envelope) => attributesOf(envelope).data_subject)
const publish = (gateway, who, headers, path = 'trades.executed') =>
  gateway.call(
    who,
    `/v1/publish/${path}${path.includes('?') ? '&' : '?'}${new URLSearchParams({ ...POLICY, ttl_seconds: 60 })}`,
    { method: 'POST', headers, body: 'text' },
  )
const rowsOf = ({ exchanges }) => exchanges.map(({ peer, role, topic, count }) => `${peer} ${role} ${topic} ${count}`)

describe('naming a data subject', () => {
  test("a bare id gets the publisher's organisation, from a header, an attribute or the library", async () => {
    const desk = party('acme.desk', 'DE')
    const gateway = await single({ peers: { [desk.id]: { location: 'DE' } }, routes: [route(desk.id, READER)] }, [
      desk,
      ...OTHERS,
    ])
    await publish(gateway, 'acme.hub', { 'stampgate-data-subject': 'P1, Globex:M%C3%BCller' })
    await gateway.send('acme.hub', [about(' P2 ,,P2')])
    for (const who of ['acme.hub', desk])
      await gateway.client(who).publish({ topic: 'trades.executed', sovereignty: POLICY, dataSubject: ['P3', 'lab:9'] })
    expect(subjectsOf(await gateway.receive(READER, 4))).toEqual([
      'acme:P1,globex:Müller',
      'acme:P2',
      'acme:P3,lab:9',
      'acme:P3,lab:9',
    ])
  })

  test('an empty, misencoded or overlong id is refused, and is not quoted', async () => {
    const gateway = await single()
    for (const id of ['', 'acme:', 'SECRET,', 'SECRET%', `SECRET${'x'.repeat(300)}`, range(257).join()]) {
      const { status, body } = await publish(gateway, 'acme.hub', { 'stampgate-data-subject': id })
      expect([status, body.results[0].code]).toEqual([400, 'invalid-field'])
      expect(JSON.stringify(body)).not.toContain('SECRET')
    }
  })

  test('an id whose organisation is a slip is refused', async () => {
    const gateway = await single({}, [party('host.gateway', 'EU', { vouches_for: ['host.*', 'clinic.*'] })])
    const [ownerless, owned] = [
      ['urn:pid:7', 'https://a.example/Patient/7', 'P1,acne:P1'],
      ['acme:urn:pid:7', 'host:7', 'clinic:7', 'faraway:7'],
    ]
    const { results } = (
      await gateway.post(
        'acme.hub',
        [...ownerless, ...owned].map((id) => about(id)),
      )
    ).body
    expect(results.map(({ code }) => code)).toEqual([
      ...ownerless.map(() => 'invalid-field'),
      ...owned.map(() => undefined),
    ])
    await eraseSubject(gateway, 'acme:urn:pid:7')
  })

  test('a label can require one', async () => {
    const labels = [{ topics: ['trades.>'], ...POLICY, require_data_subject: true }]
    const gateway = await single({ peers: hub('acme.hub', 'DE', { labels }) })
    const { body } = await gateway.post('acme.hub', [
      unsigned(),
      about(' '),
      about('P1'),
      unsigned('', { topic: 'news' }),
    ])
    expect(body.results.map(({ code }) => code)).toEqual([
      'data-subject-required',
      'data-subject-required',
      undefined,
      undefined,
    ])
    await auditClean(gateway)
  })

  test.each([1, 4])(
    'a derivative inherits it on %i shards, but only at a hub that has had the parent',
    async (shards) => {
      const peers = { ...hub('acme.sink', 'DE'), ...hub('acme.other', 'DE') }
      const gateway = await single({
        shards,
        peers,
        routes: [route(READER, 'acme.sink'), route('acme.other', 'acme.sink')],
      })
      const { digest } = (await publish(gateway, 'acme.hub', { 'stampgate-data-subject': 'P1' })).result
      const [parent] = await gateway.receive(READER, 1)
      await gateway.client(READER).publish(derive(parent, { topic: 'scores', dataSubject: 'P2' }))
      for (const who of [READER, 'acme.other'])
        await gateway.call(
          who,
          `/v1/publish/scores?derived_from=${digest}&${new URLSearchParams({ ...POLICY, ttl_seconds: 30 })}`,
          { method: 'POST' },
        )
      expect(subjectsOf(await gateway.receive('acme.sink', 3))).toEqual(['acme:P1,acme:P2', 'acme:P1', undefined])
      expect((await traceSubject(gateway, 'P1')).stored).toBe(3)
    },
  )

  test.each([1, 4])('a derivative must name it once the parent has been erased, on %i shards', async (shards) => {
    const gateway = await single({ shards, peers: hub('acme.sink', 'DE'), routes: [route(READER, 'acme.sink')] })
    const { digest } = (await publish(gateway, 'acme.hub', { 'stampgate-data-subject': 'P1' })).result
    await gateway.receive(READER, 1)
    await eraseSubject(gateway, 'P1')
    const path = `/v1/publish/scores?derived_from=${digest}&${new URLSearchParams({ ...POLICY, ttl_seconds: 30 })}`
    const codes = []
    for (const id of [undefined, 'P2', 'p1']) {
      const headers = id && { 'stampgate-data-subject': id }
      codes.push((await gateway.call(READER, path, { method: 'POST', headers })).result.code)
    }
    expect(codes).toEqual(['data-subject-required', 'data-subject-required', undefined])
  })

  test('a reply that names only somebody else is still erased with its request', async () => {
    const { acme, globex, ask } = await callers(hub('globex.pricing', 'FR')['globex.pricing'])
    const answer = ask('a', { headers: { 'stampgate-data-subject': 'P1' } })
    const subscription = globex.client('globex.pricing').subscribe()
    for await (const { envelope, digest } of subscription) {
      await globex.post('globex.pricing', withAttributes(createReply(envelope, digest, {}), { data_subject: 'CASE-7' }))
      break
    }
    const message_id = (await answer).headers.get('stampgate-message-id')
    const id = await eraseSubject(acme, 'P1')
    await expectStates(acme, id, { [globex.id]: 'confirmed' })
    for (const gateway of [acme, globex]) {
      const { traces } = await gateway.admin(`trace?message_id=${message_id}`)
      expect(traces.map(({ erasure }) => erasure !== undefined)).toEqual([true, true])
    }
  })

  test('a service is told whom a call is about, and its reply is erased with the request', async () => {
    const service = await echoService((_, body, response) => response.end(body))
    const labels = [{ topics: ['>'], ...POLICY }]
    const peers = { ...hub('acme.hub', 'DE', { labels }), ...hub('acme.lab', 'DE', { service: service.url }) }
    const gateway = await single({ peers, routes: [{ ...route('acme.hub', 'acme.lab'), calls: true }] })
    await gateway.call('acme.hub', '/v1/call/results', { headers: { 'stampgate-data-subject': 'P%C3%A9' } })
    const { envelope } = await gateway.client('acme.hub').call('results', { dataSubject: 'Pé' })
    expect(service.requests.map(({ headers }) => headers['stampgate-data-subject'])).toEqual([
      'acme:P%C3%A9',
      'acme:P%C3%A9',
    ])
    expect(subjectsOf([envelope])).toEqual(['acme:Pé'])
    const id = await eraseSubject(gateway, 'Pé')
    const { traces } = await gateway.admin(`trace?message_id=${envelope.meta.message_id}`)
    expect(traces.map(({ erasure }) => erasure.request_id)).toEqual([id, id])
    await expectStates(gateway, id, { 'acme.lab': 'unable erasure-unsupported' })
    await auditClean(gateway)
  })
})

describe('erasing a data subject', () => {
  test('ends a streamed reply, and erases its pieces at both gateways', async () => {
    const service = await streamingService()
    const { acme, globex } = await callers(serviceAt(service.url))
    const answer = await openCall(acme, 'a', { headers: { 'stampgate-data-subject': 'P1' } })
    const [response, body] = [await service.next(), reading(answer)]
    for (const text of ['first', 'second']) {
      response.write(text)
      await body.until(text)
    }
    expect(rowsOf(await traceSubject(globex, 'acme:P1'))).toContainEqual(
      expect.stringMatching(/pricing sender \S+ [2-9]/),
    )
    await expectStates(acme, await eraseSubject(acme, 'P1'), { [globex.id]: 'confirmed' })
    expect(await body.rest()).toBe('broken')
    await expectClosed(response)
    for (const gateway of [acme, globex]) {
      const { traces } = await gateway.admin(`trace?message_id=${answer.headers.get('stampgate-message-id')}`)
      expect(traces.filter(({ status }) => status === 'accepted').map(({ erased_at }) => typeof erased_at)).toSatisfy(
        (types) => types.length > 1 && types.every((type) => type === 'string'),
      )
    }
    const { record } = await auditClean(acme, globex)
    expect(new Set(record().map(({ messages }) => messages))).toEqual(new Set([1]))
  })

  test('erases every spelling on every shard, nobody else, and nothing that is published later', async () => {
    const gateway = await single({ shards: 3 }, OTHERS)
    const spellings = ['Pé-1', ' Pé-1\u00a0', 'Pe\u0301-1', 'ACME: pÉ-1', 'Ｐé\u200b‑１', 'Р é -1', 'P2,Pé-1']
    const others = ['Pe-1', 'Pé-10', 'globex:Pé-1']
    await gateway.send(
      'acme.hub',
      [...spellings, ...others].map((id, index) => about(id, id, { topic: `trades.t${index}` })),
    )
    expect((await traceSubject(gateway, 'pé-1 ')).stored).toBe(spellings.length)
    await eraseSubject(gateway, 'Pé-1', { dry_run: true })
    expect(await traceSubject(gateway, 'Pé-1')).toMatchObject({ stored: spellings.length, requests: [] })

    await eraseSubject(gateway, 'Pé-1')
    await publish(gateway, 'acme.hub', { 'stampgate-data-subject': 'P%C3%A9-1' })
    expect((await catchUp(gateway, READER)).payloads.sort()).toEqual([...others, 'text'].sort())
    await auditClean(gateway)
  })

  test('takes several commits for a person with many envelopes', async () => {
    const gateway = await single()
    await gateway.send('acme.hub', [...range(401).map(() => about('P1')), about('P2', 'kept')])
    expect(rowsOf(await traceSubject(gateway, 'P1'))).toEqual(['acme.hub sender trades.executed 401'])
    await eraseSubject(gateway, 'P1')
    expect((await catchUp(gateway, READER)).payloads).toEqual(['kept'])
  })

  test('says so if the id matches nothing or is of another organisation, and takes it only in a body', async () => {
    const gateway = await single({}, OTHERS)
    const onItsWay = about('P2')
    await gateway.send('acme.hub', [about('P1,globex:P1')])
    const ask = async (body, query = '') =>
      (
        await gateway.call({ token: ADMIN_TOKEN }, `/admin/data-subjects/erase${query}`, {
          method: 'POST',
          body: JSON.stringify(body),
        })
      ).body.code
    expect(await ask({ data_subject: 'P2' })).toBe('not-found')
    expect(await ask({ data_subject: 'globex:P1' })).toBe('not-your-subject')
    for (const data_subject of ['', 'P1,P2', 1]) expect(await ask({ data_subject })).toBe('invalid-field')
    expect(await ask({ data_subject: 'P1' }, '?dry_run=true')).toBe('invalid-field')
    expect((await traceSubject(gateway, 'P1')).stored).toBe(1)

    await eraseSubject(gateway, 'P2', { force: true })
    expect((await gateway.post('acme.hub', onItsWay)).result.code).toBe('erased')
  })

  test('tells hubs by socket, queue and webhook, and then forgets who had the data', async () => {
    const deletes = []
    const webhook = await mockServer(({ method, url }, body, response) => {
      if (method === 'DELETE') deletes.push([url, JSON.parse(body)])
      response.writeHead(204).end()
    })
    const labels = [{ topics: ['>'], ...POLICY, purpose: 'Treatment' }]
    const peers = {
      ...hub('acme.hub', 'DE', { labels }),
      ...hub('acme.hook', 'DE', { webhook }),
      ...hub('acme.pool', 'DE'),
      ...hub('acme.idle', 'DE'),
    }
    const gateway = await single({
      peers,
      routes: ['hook', 'pool', 'idle'].map((name) => route('acme.hub', `acme.${name}`)),
    })
    await gateway.send('acme.hub', [about('P1'), about('P1')])
    const queue = queueAt(gateway, 'orders', 'acme.pool')
    await queue.ack(await queue.take())
    await catchUp(gateway, READER)
    for (const id of [READER, 'acme.hook']) await gateway.expectPeer(id, { delivered: 2 })
    const before = await traceSubject(gateway, 'P1')
    expect(rowsOf(before)).toEqual(
      ['acme.hook recipient', 'acme.hub sender', 'acme.pool recipient', 'acme.reader recipient'].map(
        (row) => `${row} trades.executed 2`,
      ),
    )
    expect(new Set(before.exchanges.map(({ purpose }) => purpose))).toEqual(new Set(['Treatment']))

    const request_id = await eraseSubject(gateway, 'P1')
    const { published_until } = await traceRequest(gateway, request_id)
    const notice = { type: 'erased-subject', data_subject: 'acme:P1', request_id, published_until }
    await expectStates(gateway, request_id, { 'acme.hook': 'told', 'acme.hub': 'pending', 'acme.pool': 'pending' })
    expect(deletes.at(-1)).toEqual([`/erased-subjects/${request_id}`, notice])
    expect(rowsOf(await traceSubject(gateway, 'P1'))).toHaveLength(3)

    const { erasures } = await queue.pull({ max: 10 })
    expect(erasures.at(-1)).toEqual({ lease: expect.any(String), ...notice })
    await queue.ack(erasures)
    await catchUp(gateway, READER, { hears: false })
    await expectStates(gateway, request_id, { [READER]: 'unable erasure-unsupported', 'acme.pool': 'told' })
    expect((await catchUp(gateway, READER)).erased).toEqual(['acme:P1'])
    const told = []
    const onErasedSubject = (each) => void told.push(each)
    await gateway.client('acme.hub').work('notices', () => undefined, { onErasedSubject, untilEmpty: true }).closed
    expect(told).toEqual([notice])
    await expectStates(gateway, request_id, { [READER]: 'told', 'acme.hub': 'told' })
    expect((await traceSubject(gateway, 'P1')).exchanges).toEqual([])
    await auditClean(gateway)
  })

  test.each(['push', 'pull'])(
    'travels both ways over %s links, and leaves the id in no ledger, log or store',
    async (by) => {
      const all = await federation(
        [
          ['lab', 'acme', by],
          ['acme', 'relay', by],
          ['relay', 'insurer', by],
        ],
        { shards: 2 },
      )
      const { lab, acme, relay, insurer } = all
      const [id, full] = ['PATIENT-1001', 'acme:PATIENT-1001']
      const [result, claim] = [about(full), about(id, 'claim', { topic: 'far.claims' })]
      await lab.send('lab.hub', [result])
      await acme.send('acme.hub', [claim])
      await lab.expectPeer(acme.id, { delivered: 1 })
      await relay.expectPeer(insurer.id, { delivered: 1 })

      const request = await eraseSubject(acme, id)
      // Asking for a checkpoint starts the round that would otherwise follow the next greeting.
      await (by === 'push' ? lab : acme).admin('checkpoints')
      await expectStates(acme, request, { [lab.id]: 'confirmed', [relay.id]: 'confirmed', [insurer.id]: 'confirmed' })
      for (const [gateway, envelope] of [
        [lab, result],
        [acme, result],
        [insurer, claim],
      ])
        expect((await traceOf(gateway, envelope)).erased_at).toBeDefined()
      expect((await catchUp(lab, 'lab.hub')).erased).toEqual([full])
      expect(
        (await auditClean(...Object.values(all))).findings.filter(({ notice }) => notice?.code === 'erasure-partial'),
      ).toEqual([])

      const hashes = [id, full, comparableSubject(full)].map((text) =>
        createHash('sha256').update(text).digest('hex').slice(0, 12),
      )
      const shifted = ['', ' ', '  '].map((pad) =>
        Buffer.from(pad + id)
          .toString('base64')
          .slice(4, -4),
      )
      const needles = [id, ...hashes, ...shifted]
      for (const gateway of Object.values(all)) {
        const metrics = await gateway.call({ token: ADMIN_TOKEN }, '/metrics')
        const seen = JSON.stringify([await ledgerOf(gateway), gateway.logs, metrics.body])
        expect(needles.filter((needle) => seen.includes(needle))).toEqual([])
        await gateway.stop()
        expect(foundInStore(gateway, needles)).toEqual([])
      }
    },
  )

  test('refuses an envelope that was on its way, and then asks its sender too', async () => {
    const { lab, acme } = await unstartedFederation([['lab', 'acme']])
    const result = about('acme:P1')
    await (await lab.start()).send('lab.hub', [result])
    await lab.stop()
    const request = await eraseSubject(await acme.start(), 'P1', { force: true })
    await lab.resume()
    await lab.expectPeer(acme.id, { delivered: 0, backlog: 0 })
    await lab.admin('checkpoints')
    await expectStates(acme, request, { [lab.id]: 'confirmed' })
    expect((await traceOf(lab, result)).erasure.request_id).toBe(request)
    expect((await catchUp(acme, 'acme.hub')).payloads).toEqual([])
    await auditClean(lab, acme)
  })

  test("heeds only the signature of the person's own organisation", async () => {
    const { lab, acme, relay } = await unstartedFederation([
      ['acme', 'lab'],
      ['relay', 'lab'],
      ['lab', 'acme'],
    ])
    const desk = party('acme.desk', 'DE')
    lab.parties.push(desk)
    await (await lab.start()).send('lab.hub', [about('acme:P1'), about('acme:P2')])
    const genuine = requestBy(acme.self, 'acme:P1')
    const signed = genuine.subject_request
    const attempts = [
      [requestBy(relay.self, 'acme:P1'), 'not-your-subject'],
      [requestBy(desk, 'acme:P1'), 'not-your-subject'],
      [{ ...genuine, data_subject: 'acme:P2' }, 'erasure-invalid'],
      [{ ...genuine, subject_request: { ...signed, until: '2099-01-01T00:00:00.000Z' } }, 'erasure-invalid'],
      [requestBy({ ...relay.self, id: acme.id }, 'acme:P1'), 'unknown-key'],
      [requestBy(acme.self, 'acme:P1', '2099-01-01T00:00:00.000Z'), 'clock-skew'],
    ]
    for (const [request, code] of attempts) expect((await passOn(lab, relay.self, request)).code).toBe(code)
    expect((await traceSubject(lab, 'acme:P1')).stored).toBe(1)

    expect((await passOn(lab, relay.self, genuine)).confirmations).toMatchObject([{ by: lab.id, of_subject: true }])
    expect([(await traceSubject(lab, 'acme:P1')).stored, (await traceSubject(lab, 'acme:P2')).stored]).toEqual([0, 1])
  })

  test('a gateway that vouches widely gains no right by spelling the organisation differently', async () => {
    const [acme, relay] = [gatewayParty('acme', 'EU'), party('relay.gateway', 'EU', { vouches_for: ['*'] })]
    const settings = {
      peers: { ...hub('lab.hub', 'DE'), ...hub('lab.reader', 'DE'), ...partner(relay) },
      routes: [route('lab.hub', 'lab.reader')],
      allow_overlap: [relay.id],
    }
    const lab = await (await TestGateway.make(gatewayParty('lab', 'EU'), settings, [acme, relay])).start()
    await lab.send('lab.hub', [about('acme:P1')])
    for (const id of ['acme:P1', 'ACME:P1', 'acme :P1', 'ас\u200bme:P1'])
      expect((await passOn(lab, relay, requestBy(relay, id))).code, id).toBe('not-your-subject')
    expect((await traceSubject(lab, 'acme:P1')).stored).toBe(1)
  })

  test("does not take the confirmation for an envelope with the request's id", async () => {
    const { lab, acme } = await unstartedFederation([['lab', 'acme']])
    await (await lab.start()).send('lab.hub', [about('acme:P1')])
    await acme.start()
    await lab.expectPeer(acme.id, { delivered: 1 })
    await lab.stop()
    const digest = await eraseSubject(acme, 'P1')
    const body = { digest, erased_at: new Date().toISOString(), onward: { confirmed: [], pending: [], unable: [] } }
    const answers = [{ digest, confirmations: [signStatement('confirmation', body, lab.self, Date.now())] }]
    const page = { shard: 0, state: 'queued', after: 0, answers }
    await acme.call(lab.self, '/v1/erasures/fetch', { method: 'POST', body: JSON.stringify(page) })
    await expectStates(acme, digest, { [lab.id]: 'unable confirmation-invalid' })
  })
})

describe('a file about a person', () => {
  const fileAbout = (data_subject, seed) => {
    const file = smallFile(2 * PART, { seed })
    return { ...file, envelope: withAttributes(file.envelope, { data_subject }) }
  }

  test('loses its parts at both gateways, and another file keeps its own', async () => {
    const { lab, acme } = await federation([['lab', 'acme']])
    const kept = fileAbout('acme:P2', 1)
    const digest = await publishParts(lab, kept, 'lab.hub')
    await lab.expectPeer(acme.id, { delivered: 1 })
    const before = [lab, acme].map(storedParts)
    await publishParts(lab, fileAbout('acme:P1', 2), 'lab.hub')
    await lab.expectPeer(acme.id, { delivered: 2 })
    const request = await eraseSubject(acme, 'P1')
    await lab.admin('checkpoints')
    await expectStates(acme, request, { [lab.id]: 'confirmed' })
    await eventually(() => expect([lab, acme].map(storedParts)).toEqual(before))
    expect((await fetchPayload(acme, 'acme.hub', digest)).bytes).toEqual(kept.bytes)
    await auditClean(lab, acme)
  })

  test('is erased while a hub uploads its parts', async () => {
    const gateway = await single()
    const { envelope, parts } = fileAbout('P1')
    const { upload } = (await gateway.post('acme.hub', envelope)).result
    await putPart(gateway, upload, 0, parts[0])
    await expectStates(gateway, await eraseSubject(gateway, 'P1'), { 'acme.hub': 'pending' })
    await expectNoParts(gateway)
    expect((await putPart(gateway, upload, 1, parts[1])).body.code).toBe('unknown-upload')
    expect((await gateway.post('acme.hub', envelope)).result.code).toBe('erased')
  })

  test('is erased while it arrives in one request', async () => {
    const gateway = await single()
    const { readable, writable } = new TransformStream()
    const [writer, answer] = [writable.getWriter(), putFile(gateway, readable, {}, { 'stampgate-data-subject': 'P1' })]
    await writer.write(bytesOf(5 * MiB))
    await eventually(() => expect(storedParts(gateway)).toHaveLength(2))
    await eraseSubject(gateway, 'P1')
    await writer.close()
    const { result, body } = await answer
    expect(result ?? body).toMatchObject({ code: 'erased' })
    await expectNoParts(gateway)
  })

  test.each(['push', 'pull'])('is erased at its sender while it crosses a %s link', async (by) => {
    const { lab, acme } = await unstartedFederation([['lab', 'acme', by]])
    const proxy = await proxyTo((by === 'push' ? acme : lab).port)
    if (by === 'push') lab.config.peers[acme.id].push_to = proxy.url
    else acme.config.peers[lab.id].pull_from = proxy.url
    const file = fileAbout('acme:P1')
    proxy.passes = (_, chunk, cut) => !chunk.includes(file.parts[1].subarray(0, 32)) || void cut()
    await Promise.all([lab.start(), acme.start()])
    await publishParts(lab, file, 'lab.hub')
    await eventually(() => expect(storedParts(acme)).not.toEqual([]))
    expect(rowsOf(await traceSubject(acme, 'P1'))).toEqual([`${lab.id} sender scans.ct 1`])
    const request = await eraseSubject(acme, 'P1')
    await (by === 'push' ? lab : acme).admin('checkpoints')
    await expectStates(acme, request, { [lab.id]: 'confirmed' })
    await Promise.all([lab, acme].map(expectNoParts))
  })
})

test('a partner for which the data was only queued is not shown the id', async () => {
  const [globex] = OTHERS
  const gateway = await single({ peers: partner(globex), routes: [route('acme.hub', globex.id)] }, [globex])
  await gateway.send('acme.hub', [about('P1001')])
  const { holders } = await traceRequest(gateway, await eraseSubject(gateway, 'P1001'))
  expect(holders.map(({ peer }) => peer)).toEqual(['acme.hub'])
})
