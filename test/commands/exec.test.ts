import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { BinaryWriter } from '@bufbuild/protobuf/wire'
import { expect, test } from 'vitest'
import { bin, execute, jsonLines, launch, printed, scratch, stampgate } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { tokenOf, unsigned } from '../support/parties.js'
import { numbered } from '../support/scenario.js'

const SUBSCRIBE = ['subscribe', '--token', tokenOf('acme.reader'), '--name', 'billing', '--until-live']

test('--exec acknowledges only what its command has handled, and the next run goes on there', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(4))
  const run = (command) => stampgate(gateway.folder.dir, ...SUBSCRIBE, '--payload', '--exec', command)
  expect(await run(' ')).toMatchObject({ code: 2 })
  const failed = await run('n=$(cat); [ $n != 2 ] && echo $n')
  expect(failed).toMatchObject({
    code: 1,
    stdout: '0\n1\n',
    stderr: expect.stringMatching(/exited with 1.*command-failed/),
  })
  await gateway.expectPeer('acme.reader', { delivered: 2, backlog: 2 })
  expect(await run('cat')).toMatchObject({ code: 0, stdout: '23' })
  await gateway.expectPeer('acme.reader', { delivered: 4 })
})

test('a command gets the line and the topic as text, and is waited for on SIGTERM', async () => {
  const gateway = await single()
  const { dir } = gateway.folder
  const policy = ['--classification', 'public', '--residency', 'EU', '--model-class', 'none', '--ttl', '1h']
  await stampgate(
    dir,
    'publish',
    'a.$(id)',
    'hi',
    '--token',
    tokenOf('acme.hub'),
    ...policy,
    '--attribute',
    'sum=1+1=2',
  )
  await gateway.send('acme.hub', [unsigned()])
  const command = 'cat > line; echo "$STAMPGATE_TOPIC"; sleep 0.5'
  const run = launch(process.execPath, [bin('stampgate'), '--dir', dir, ...SUBSCRIBE, '--exec', command], { cwd: dir })
  await printed(run, (text) => text.includes('\n'))
  run.child.kill('SIGTERM')
  expect([await run.exited, run.stdout]).toEqual([0, 'a.$(id)\n'])
  expect(JSON.parse(readFileSync(join(dir, 'line'), 'utf8')).attributes).toEqual({ sum: '1+1=2' })
  await gateway.expectPeer('acme.reader', { delivered: 1, backlog: 1 })
})

test('the error of a failing command says how to get past its envelope', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(3))
  const run = (...more) =>
    stampgate(gateway.folder.dir, ...SUBSCRIBE, '--payload', '--exec', 'n=$(cat); [ $n != 1 ] && echo $n', ...more)
  const { stderr } = await run()
  expect(stderr).toContain('use --queue NAME')
  const [, cursor] = /add --after '?([^' ]+)/.exec(stderr)
  expect(await run('--after', cursor)).toMatchObject({ code: 0, stdout: '2\n' })
  await gateway.expectPeer('acme.reader', { delivered: 2, backlog: 1 })
})

test('a command gets the facts of its envelope as text, and starts whatever the attributes hold', async () => {
  const gateway = await single()
  const { dir } = gateway.folder
  const attributes = { 'ce-source': '$(id) "ß"\n', nul: 'a\0b', 'a-b': '1', 'a.b': '2' }
  // Written by hand, since the library refuses attributes of this size. As JSON, each byte becomes six.
  const entry = new BinaryWriter().tag(2004, 2).fork().tag(1, 2).string('huge').tag(2, 2).string('\x01'.repeat(30_000))
  const unknown_fields = Buffer.from(entry.join().finish()).toString('base64')
  await gateway.send('acme.hub', [
    { ...unsigned('', { meta: { message_id: 'order-17' } }), attributes },
    { ...unsigned(), unknown_fields },
  ])
  const command = `'${process.execPath}' -p 'JSON.stringify(process.env)'`
  const env = { STAMPGATE_ATTRIBUTE_STALE: 'x', STAMPGATE_ATTRIBUTES: 'x', STAMPGATE_ATTEMPT: '9' }
  const run = await execute(process.execPath, [bin('stampgate'), '--dir', dir, ...SUBSCRIBE, '--exec', command], {
    env,
  })
  const own = (all) =>
    Object.entries(all).flatMap(([name, value]) => (/^STAMPGATE_/.test(name) ? [[name.slice(10), value]] : []))
  const [first, second] = jsonLines(run.stdout).map((all) => Object.fromEntries(own(all)))
  expect({ ...first, ATTRIBUTES: JSON.parse(first.ATTRIBUTES) }).toEqual({
    TOPIC: 'trades.executed',
    DIGEST: expect.stringMatching(/^[0-9a-f]{64}$/),
    CURSOR: expect.any(String),
    MESSAGE_ID: 'order-17',
    ORIGIN: 'acme.hub',
    PAYLOAD_TYPE: expect.stringContaining('text/plain'),
    CLASSIFICATION: 'internal',
    RESIDENCY: 'EU',
    MODEL_CLASS: 'frontier-ok',
    EXPIRES_AT: expect.stringMatching(/^\d{4}-.*Z$/),
    ATTRIBUTES: attributes,
    ATTRIBUTE_CE_SOURCE: attributes['ce-source'],
  })
  expect([run.code, second.ATTRIBUTES, second.ATTRIBUTE_HUGE.length]).toEqual([0, undefined, 30_000])
  expect(run.stderr.match(/\d variables? unset/g)).toEqual(['2 variables unset', '1 variable unset'])
})

test('--peek prints the backlog of a name, and leaves it to the next subscriber', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(3))
  const run = async (...more) => (await stampgate(gateway.folder.dir, ...SUBSCRIBE, '--payload', ...more)).stdout
  expect(await run('--count', 1)).toBe('0\n')
  expect([await run('--peek'), await run('--peek')]).toEqual(['1\n2\n', '1\n2\n'])
  expect(await gateway.peer('acme.reader')).toMatchObject({ delivered: 1, backlog: 2 })
  expect(await run()).toBe('1\n2\n')
})

test('after a peek, a subscriber that starts now confirms an erasure and takes no backlog', async () => {
  const gateway = await single()
  const { digest } = (await gateway.post('acme.hub', numbered(2))).result
  const run = (...more) =>
    stampgate(gateway.folder.dir, 'subscribe', '--token', tokenOf('acme.reader'), '--until-live', ...more)
  await run('--peek')
  await gateway.client('acme.hub').erase(digest)
  await gateway.expectPeer('acme.reader', { erasures_unconfirmed: 1 })
  expect(await run('--after', 'now')).toMatchObject({
    stdout: '',
    stderr: expect.stringContaining(digest),
  })
  await gateway.expectPeer('acme.reader', { erasures_unconfirmed: 0, erasures_pending: 0, backlog: 1 })
})

test.each(['--name', '--queue'])('with %s, a notice comes again until --on-erased succeeds', async (consumer) => {
  const gateway = await single()
  const { dir } = gateway.folder
  const { digest } = (await gateway.post('acme.hub', numbered(1))).result
  async function run(...more) {
    gateway.clock.pass(5000)
    return stampgate(dir, ...SUBSCRIBE.with(3, consumer), '--payload', '--exec', 'cat', ...more)
  }
  await run()
  await gateway.client('acme.hub').erase(digest)
  expect(await run('--on-erased', 'exit 3')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('exited with 3'),
  })
  await gateway.expectPeer('acme.reader', { erasures_pending: 1 })
  expect(jsonLines((await run('--on-erased', 'cat')).stdout)).toMatchObject([{ type: 'erased', digest }])
  await gateway.expectPeer('acme.reader', { erasures_pending: 0, erasures_unconfirmed: 0 })
})

test.each([
  ['--concurrency 2 --exec cat', 'Add --queue NAME'],
  ['--max-attempts 2', 'Add --queue NAME'],
  ['--lease 5m', 'Add --queue NAME'],
  ['--queue q --name n', 'drop --name'],
  ['--queue q --after now', 'starts at the oldest'],
  ['--queue q --peek', 'Drop --queue'],
  ['--queue q --skip-refused', 'Drop --skip-refused'],
  ['--queue q --concurrency 2', 'Add --exec'],
  ['--queue a/b', '1 to 128 letters'],
  ['--queue q --max-attempts 1001', 'from 1 to 1000'],
  ['--queue q --lease 1d', 'from 1 to 43200 seconds'],
])('subscribe %s is refused as misuse', async (flags, advice) => {
  const run = await stampgate(scratch(), 'subscribe', ...flags.split(' '))
  expect(run).toMatchObject({ code: 2, stderr: expect.stringContaining(advice) })
})
