import { expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { eventually, range, sleep } from '../support/environment.js'
import { pair, single } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'

const erasures = (ledger) => ledger.flatMap((entry) => (entry.type === 'erased' ? entry.envelopes : []))

test('content goes at expiry and after retention, unasked, and the ledger still verifies', async () => {
  const gateway = await single({ retention: '1s' })
  const { body } = await gateway.post('acme.hub', [
    unsigned('read'),
    unsigned('unread', { ttl_seconds: 2, topic: 'other' }),
    unsigned('waiting', { topic: 'other' }),
  ])
  await gateway.receive('acme.reader', 1, { topics: ['trades.>'] })
  await eventually(async () => expect(erasures(await ledgerOf(gateway))).toHaveLength(2))
  const ledger = await ledgerOf(gateway)
  expect(erasures(ledger)).toContainEqual({ digest: body.results[0].digest, reason: 'retention', undelivered: [] })
  expect(erasures(ledger)).toContainEqual({
    digest: body.results[1].digest,
    reason: 'expiry',
    undelivered: ['acme.reader'],
  })
  expect(await audit([gateway.self], ledger)).toMatchObject({ faults: [], notices: ['expired', 'pending'] })
})

test('a range carries the terms of its start, and reconciles without false findings', async () => {
  const { acme, globex } = await pair()
  const times = []
  for (const round of range(3)) {
    times.push(new Date().toISOString())
    await acme.send(
      'acme.hub',
      range(4).map(() => unsigned()),
    )
    await acme.expectPeer(globex.id, { delivered: 4 * round + 4 })
    await sleep(5)
  }
  const middle = await ledgerOf(acme, `?since=${times[1]}&until=${times[2]}`)
  expect([middle[0].terms.type, middle.filter(({ type }) => type === 'admitted').length, middle.at(-1).since]).toEqual([
    'terms',
    4,
    times[1],
  ])
  for (const query of [
    '',
    `?since=${times[1]}`,
    `?until=${times[1]}`,
    `?since=${times[2]}`,
    '?until=2020-01-01T00:00:00Z',
    '?since=2999-01-01T00:00:00Z',
  ])
    expect(
      (await audit([acme.self, globex.self], middle, await ledgerOf(acme), await ledgerOf(globex, query))).faults,
      query,
    ).toEqual([])
})

test('pruning needs an export that covers the start, and keeps repeats and queues', async () => {
  const gateway = await single()
  const prune = (ledger) => gateway.admin('prune', { method: 'POST', body: JSON.stringify(ledger.at(-1)) })
  const first = unsigned()
  await gateway.send('acme.hub', [first])
  await sleep(5)
  const cut = new Date().toISOString()
  await gateway.send('acme.hub', [unsigned()])
  await expect(prune(await ledgerOf(gateway, `?since=${cut}`))).rejects.toThrow('export-mismatch')
  const archive = await ledgerOf(gateway, `?until=${cut}`)
  expect(await prune(archive)).toEqual({ pruned: 2 })

  const rest = await ledgerOf(gateway)
  expect(rest.map(({ type }) => type).filter((type) => type !== 'exported')).toEqual([
    'export',
    'admitted',
    'pruned',
    'head',
  ])
  expect([(await audit([gateway.self], rest)).faults, (await audit([gateway.self], archive, rest)).faults]).toEqual([
    [],
    [],
  ])
  expect((await gateway.post('acme.hub', first)).result.status).toBe('duplicate')
  expect(await gateway.receive('acme.reader', 2)).toHaveLength(2)
})
