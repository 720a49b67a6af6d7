// What an operator sees of work queues, and can do with them.
import { expect, test } from 'vitest'
import { bin, eventually, launch, printed, program, stampgate } from '../support/environment.js'
import { traceOf } from '../support/erasure.js'
import { ADMIN_TOKEN, single } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { queueAt } from '../support/queue.js'
import { auditClean, HOUR, MINUTE } from '../support/scenario.js'

const READER = 'acme.reader'
const DELETE = ['queue', 'delete', 'orders', '--peer', READER]
const HAS_TERMINAL = process.platform === 'linux' && program('script')

const metricsOf = async (gateway) => (await gateway.call({ token: ADMIN_TOKEN }, '/metrics')).body
const overviewOf = async (gateway) => (await gateway.call({ token: ADMIN_TOKEN }, '/console/overview')).body

/** The queue `archive` has taken three envelopes. `orders` has parked the first, leased the second and awaits the third. */
async function withQueues(config) {
  const gateway = await single(config)
  const [orders, archive] = [queueAt(gateway), queueAt(gateway, 'archive')]
  const sent = [unsigned(), unsigned(), unsigned()]
  await orders.pull()
  await gateway.send('acme.hub', sent)
  await archive.ack(await archive.take())
  const [first] = await orders.take({ max: 2, lease: 600 })
  await orders.park(first)
  await gateway.expectPeer(READER, { backlog: 0, parked: 0, delivered: 3 })
  return { gateway, orders, sent, run: (...args) => stampgate(gateway.folder.dir, ...args) }
}

async function askedAtTerminal({ folder }, args, answer) {
  const command = [process.execPath, bin('stampgate'), '--dir', folder.dir, ...args].join(' ')
  const terminal = launch('script', ['-qec', command, '/dev/null'], { isTypedTo: true })
  let question = ''
  await printed(terminal, (text) => {
    question = text
    return text.includes('[y/N]')
  })
  terminal.child.stdin.end(`${answer}\n`)
  return { question, code: await terminal.exited }
}

test('without queues, neither the status nor the metrics mention them', async () => {
  const gateway = await single()
  expect((await stampgate(gateway.folder.dir, 'status')).stdout).toMatch(/^acme.gateway(?![\s\S]*queue)/i)
  expect(await metricsOf(gateway)).not.toContain('stampgate_queue')
})

test('what one queue has parked or awaits is shown, although another queue has taken it', async () => {
  const { gateway, orders, sent, run } = await withQueues()
  const { stdout } = await run('status')
  expect(stdout).toMatch(/^HUB +QUEUE +DEPTH +OLDEST +LEASES +PARKED +PULLED +TOPICS$/m)
  expect(stdout).toMatch(/^acme.reader +orders +2 +\d+ s +1 +1 +\d+ s ago +>$/m)
  expect(stdout).toMatch(/^acme.reader +archive +0 +- +0 +0 /m)
  expect(stdout).toMatch(/^acme.reader, queue orders: 1 parked as worker-parked\..*stampgate redrive/m)
  const metrics = await metricsOf(gateway)
  for (const [name, value] of Object.entries({ depth: 2, leases: 1, parked: 1, abandoned: 0 }))
    expect(metrics).toContain(`stampgate_queue_${name}{peer="acme.reader",queue="orders"} ${value}\n`)

  const lines = [/parked \(worker-parked\) at \S+, 1 attempt$/, /queued at \S+, 1 attempt$/, /queued at \S+Z$/]
  for (const [index, envelope] of sent.entries()) {
    const trace = (await run('trace', envelope.meta.message_id)).stdout
    expect(trace).toContain('acme.reader, queue archive: delivered')
    expect(/acme.reader, queue orders: (.*)/.exec(trace)[1]).toMatch(lines[index])
    const { body } = await gateway.call('acme.hub', `/v1/envelopes/${(await traceOf(gateway, envelope)).digest}`)
    expect(body.state).toBe(index === 0 ? 'parked' : 'queued')
  }
  expect((await run('trace', sent[0].meta.message_id, '--proof')).stdout.trim().split('\n')).toHaveLength(1)

  expect((await run('redrive')).stdout).toBe('Queued 1 envelope again.\n')
  expect(await orders.status()).toMatchObject({ depth: 3, parked: 0 })
})

test('a queue that nobody pulls falls behind, and is then reported with a command that deletes it', async () => {
  const gateway = await single()
  await queueAt(gateway, '-orders').pull()
  await gateway.send('acme.hub', [unsigned('kept', { ttl_seconds: 86_400 })])
  gateway.clock.pass(16 * MINUTE)
  expect(await overviewOf(gateway)).toContain('Queue -orders of acme.reader is falling behind')
  gateway.clock.pass(HOUR)
  expect(await overviewOf(gateway)).toContain('Queue -orders of acme.reader is abandoned')
  expect(await metricsOf(gateway)).toContain('stampgate_queue_abandoned{peer="acme.reader",queue="-orders"} 1\n')
  const { stdout } = await stampgate(gateway.folder.dir, 'status')
  const [, advised] = /queue -orders: abandoned\..*`stampgate queue delete (.*)`/.exec(stdout)
  expect((await stampgate(gateway.folder.dir, 'queue', 'delete', '--yes', ...advised.split(' '))).code).toBe(0)
  const { queues, backlog } = await gateway.peer(READER)
  expect([queues, backlog]).toEqual([undefined, 1])
})

test.each(['running', 'stopped'])('queue delete on a %s gateway deletes one queue, when told to', async (state) => {
  const { gateway, sent, run } = await withQueues({ retention: '1s' })
  if (state === 'stopped') await gateway.stop()
  expect((await run('queue', 'delete', 'order', '--peer', READER)).stderr).toContain('It has orders, archive.')
  expect((await run('queue', 'delete', 'orders', '--peer', 'acme.hub')).stderr).toContain('acme.hub has no queue')
  expect(await run(...DELETE)).toMatchObject({ code: 1, stderr: expect.stringMatching(/2 queued, 1 parked.*--yes/) })
  expect(await run(...DELETE, '--yes')).toMatchObject({ code: 0, stdout: `Deleted the queue orders of ${READER}.\n` })
  if (state === 'stopped') await gateway.resume()
  await gateway.expectPeer(READER, { queues: [{ name: 'archive' }] })
  await eventually(async () => {
    gateway.clock.pass(500)
    for (const envelope of sent) expect((await traceOf(gateway, envelope)).erased_at).toBeDefined()
  })
  await auditClean(gateway)
})

test.runIf(HAS_TERMINAL)('discard and queue delete ask first about what only a queue has', async () => {
  const { gateway, orders } = await withQueues()
  expect(await askedAtTerminal(gateway, ['discard', '--peer', READER, '--parked'], 'y')).toEqual({
    question: expect.stringContaining('Discard 1 envelope (1 in queue orders) for acme.reader?'),
    code: 0,
  })
  expect(await askedAtTerminal(gateway, DELETE, 'n')).toEqual({
    question: expect.stringContaining('Delete the queue orders of acme.reader, with 2 envelopes'),
    code: 1,
  })
  expect(await orders.status()).toMatchObject({ depth: 2, parked: 0 })
})

test("peer remove counts what waits in the hub's queues, and deletes them", async () => {
  const { gateway, run } = await withQueues()
  await gateway.send('acme.hub', [unsigned()])
  expect((await run('peer', 'remove', READER)).stderr).toContain(
    'would lose at least 4 envelopes (1 in its feed, 4 in queue orders, 1 in queue archive)',
  )
  expect((await run('peer', 'remove', READER, '--discard')).stdout).toMatch(
    /Discarded 4 envelopes.*\n.*orders.*\n.*archive/,
  )
  await eventually(async () => expect(await gateway.peer(READER)).toBeUndefined())
  await auditClean(gateway)
})

test('the empty queue of a hub that is edited out is reported until it is deleted', async () => {
  const gateway = await single()
  await queueAt(gateway).pull()
  await gateway.change((config) => {
    config.routes = []
    delete config.peers[READER]
  })
  await gateway.expectPeer(READER, { state: 'removed' })
  expect((await stampgate(gateway.folder.dir, 'status')).stdout).toContain(`Run \`stampgate ${DELETE.join(' ')}\``)
  expect(await overviewOf(gateway)).toContain('Add its hub again')
  expect(await overviewOf(gateway)).not.toContain('envelopes wait for it')
  await stampgate(gateway.folder.dir, ...DELETE, '--yes')
  expect(await gateway.peer(READER)).toBeUndefined()
})
