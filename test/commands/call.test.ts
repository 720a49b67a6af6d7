import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { init } from '../../src/cli/commands/init.js'
import { Folder } from '../../src/node/folder.js'
import {
  callers,
  callRoute,
  echoService,
  label,
  serviceAt,
  streamingService,
  unstartedCallers,
} from '../support/calls.js'
import { bin, execute, launch, mockServer, printed, program, scratch, stampgate } from '../support/environment.js'
import { partner } from '../support/gateway.js'
import { hub, party, tokenOf } from '../support/parties.js'

const TOKEN = ['--token', tokenOf('acme.hub')]
const POLICY = ['--classification', 'internal', '--residency', 'EU', '--model-class', 'frontier-ok']
const check = ({ folder }, ...args) => stampgate(folder.dir, 'check', ...args)

test('a service gets no token, and routes for calls are added, listed and removed apart from the others', async () => {
  const folder = new Folder(scratch())
  await init(folder, { id: 'acme.gateway', location: 'DE' })
  const run = (line) => stampgate(folder.dir, ...line.split(' '))
  const added = await run('peer add --hub acme.pricing --clearance public --service http://127.0.0.1:9000')
  expect([added.code, added.stdout.includes('token')]).toEqual([0, false])
  expect((await run('route add --from acme.hub --to acme.pricing --topics a')).stderr).toContain('pass --calls')
  await run('peer update acme.pricing --service http://127.0.0.1:9001')
  const ends = '--from acme.pricing --to acme.hub'
  for (const flags of ['a,b --calls', 'a,b --calls', 'a,b']) await run(`route add ${ends} --topics ${flags}`)
  await run(`route remove ${ends} --topics a --calls`)
  await run(`route remove ${ends} --topics b --no-calls`)
  const { stdout } = await run('peer list')
  expect(stdout).toMatch(/acme.pricing +service .* none +service at http:\/\/127.0.0.1:9001/)
  expect(stdout).toMatch(/FOR\n.* b +acme.pricing +calls\n.* a +acme.pricing +envelopes\n$/)
  await run(`route remove ${ends}`)
  expect(folder.config().routes).toEqual([])
})

test("call sends what it is given, and its exit code tells the service's error from the gateway's", async () => {
  const service = await echoService(({ url }, body, response) =>
    response.writeHead(Number(url.slice(1, 4)) || 200, { 'x-answer': 'yes' }).end(body),
  )
  const { acme } = await callers(serviceAt(service.url, { clearance: 'confidential' }))
  const { dir } = acme.folder
  const call = (...args) => stampgate(dir, 'call', ...TOKEN, ...args)
  const flags = ['-X', 'put', '-H', 'X-City: Köln', '-H', 'X-City:Bonn', '--timeout', '1m', '--attribute', 'a=b']
  expect(await call('a/x?n=1', 'hi', ...flags, '--classification', 'confidential', '-i')).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^200 OK\nstampgate-message-id: stampgate\.request\..*x-answer: yes\n\nhi$/s),
  })
  const headers = {
    'x-city': Buffer.from('Köln, Bonn').toString('latin1'),
    'stampgate-timeout': '60',
    'stampgate-classification': 'confidential',
  }
  expect(service.requests).toMatchObject([{ method: 'PUT', url: '/x?n=1', headers }])

  const bytes = Buffer.from([0xef, 0xbb, 0xbf, 0, 27, 13, 10])
  writeFileSync(join(dir, 'body'), bytes)
  const piped = [bin('stampgate'), '--dir', dir, 'call', 'a', '--file', '-', ...TOKEN]
  for (const { stdout } of [
    await call('a', '--file', join(dir, 'body')),
    await execute(process.execPath, piped, { input: bytes }),
  ])
    expect(Buffer.from(stdout)).toEqual(bytes)
  const large = 'x'.repeat(1_048_577)
  writeFileSync(join(dir, 'large'), large)
  expect((await call('a', '--file', join(dir, 'large'))).stdout === large).toBe(true)

  for (const [args, code, stderr] of [
    [['a/403', 'no'], 4, 'The service answered 403 Forbidden.'],
    [['a/502'], 5, 'The service answered 502'],
    [['a', '--classification', 'restricted'], 1, '[clearance-exceeded]'],
    [['a', '-H', 'Stampgate-Residency: DE'], 2, '--residency'],
    [['a', '-H', 'no colon'], 2, 'NAME: VALUE'],
    [['a', '--timeout', '0'], 2, 'from 1 to 600'],
    [['a', '--file', dir], 1, '[file-error]'],
    [['/v1/call/a'], 2, 'must begin with a topic'],
  ])
    expect(await call(...args)).toMatchObject({ code, stderr: expect.stringContaining(stderr) })
})

test.runIf(process.platform === 'linux' && program('script'))('an answer cannot control a terminal', async () => {
  const { acme } = await callers(serviceAt(await mockServer((_, __, response) => response.end('a\tb\r\n\x1b[2J\rc'))))
  const command = [process.execPath, bin('stampgate'), '--dir', acme.folder.dir, 'call', 'a', ...TOKEN].join(' ')
  const { stdout } = await execute('script', ['-qec', command, join(scratch(), 'typescript')])
  expect(stdout).toBe('a\tb\r\n\\u001b[2J\\u000dc\r\n')
})

test('a hub that signs has its policy and its timeout filled from its label', async () => {
  const [service, agent] = [await echoService(), party('acme.agent', 'DE')]
  const { acme, globex, start } = await unstartedCallers(serviceAt(service.url), { parties: [agent] })
  Object.assign(acme.config.peers, partner(agent, { labels: [label(['a'], { ttl_seconds: 20 })] }))
  acme.config.routes.push(callRoute(agent.id, globex.id))
  await start()
  const key = join(scratch(), 'agent.pem')
  writeFileSync(key, agent.pem())
  const call = (...args) => stampgate(acme.folder.dir, 'call', '--key', key, ...args)
  expect((await call('b')).stderr).toContain('Give all of --classification, --residency and --model-class')
  await call('a/x', '--classification', 'restricted')
  await call('b', ...POLICY)
  expect(service.requests.map(({ headers }) => headers)).toMatchObject([
    { 'stampgate-origin': agent.id, 'stampgate-classification': 'restricted', 'stampgate-timeout': '20' },
    { 'stampgate-classification': 'internal', 'stampgate-timeout': '30' },
  ])
})

test.each([
  [
    'push_to',
    /FAIL +globex.gateway +calls +A reply has no way back.*globex.gateway --pull-from/,
    /FAIL .*A reply has no way back.*acme.gateway --push-to/,
  ],
  [
    'pull_from',
    /FAIL +globex.gateway +calls +A request has no way there.*--push-to/,
    /note .*Cannot tell from here whether a request/,
  ],
])('check, on both sides, of calls over only %s', async (link, atAcme, atGlobex) => {
  const { acme, globex } = await unstartedCallers(serviceAt((await echoService()).url), { dials: 'neither' })
  acme.config.peers[globex.id][link] = globex.url
  expect(await check(globex.write())).toMatchObject({ code: 0, stdout: expect.stringContaining('Cannot tell') })
  await globex.start()
  await acme.start()
  await globex.expectPeer(acme.id, link === 'pull_from' ? { sockets: 1, links: [{ via: 'socket' }] } : { state: 'up' })
  expect(await check(acme)).toMatchObject({ code: 1, stdout: expect.stringMatching(atAcme) })
  expect((await check(globex)).stdout).toMatch(atGlobex)
  await globex.change(({ peers }) => Object.assign(peers[acme.id], { [link]: acme.url }))
  for (const gateway of [acme, globex])
    expect(await check(gateway)).toMatchObject({ code: 0, stdout: expect.stringMatching(/ok .* calls .*a way back/) })
})

test('a partner that pulls only its replies is down without its socket', async () => {
  const { acme, globex, ask } = await callers(serviceAt((await echoService()).url), { dials: 'acme' })
  await ask('a')
  expect(await check(globex)).toMatchObject({ code: 0, stdout: expect.stringMatching(/ok .* calls /) })
  await acme.change(({ peers }) => delete peers[globex.id].pull_from)
  await globex.expectPeer(acme.id, { links: [{ via: 'socket', state: 'down' }] }, 5000)
})

test('check fails a partner that gives no signed greeting, and calls to a hub that cannot reply', async () => {
  const push_to = await mockServer((_, __, response) => response.end('{"results":[],"receipts":[]}'))
  const { acme, globex } = await unstartedCallers(serviceAt(push_to))
  Object.assign(acme.config.peers[globex.id], { push_to })
  Object.assign(acme.config.peers, hub('other.hub', 'DE'))
  acme.config.routes.push(callRoute('acme.hub', 'other.hub', ['b']))
  const stdout = expect.stringMatching(
    /FAIL +globex.gateway .*no signed greeting.*upgrade.*\nFAIL +other.hub .*cannot reply/s,
  )
  expect(await check(acme.write())).toMatchObject({ code: 1, stdout })
})

test("check --topic says whom a call would go to, and whether the reply could come back under the service's label", async () => {
  const labels = [label(['secret'], { model_class: 'local-only' }), label(['german'], { residency: 'DE' })]
  const { acme, globex } = await unstartedCallers(serviceAt('http://127.0.0.1:9000', { labels }))
  globex.config.peers[acme.id].model = 'frontier'
  Object.assign(globex.config.peers, hub('globex.other', 'FR'))
  globex.config.routes.push(callRoute(acme.id, 'globex.other', ['twice']))
  globex.write()
  expect((await check(acme.write(), '--topic', 'a')).stdout).toMatch(
    /^A call to a .*\n +yes +globex.gateway .*\n +yes +acme.hub .*\n.*may tighten/,
  )
  for (const [topic, said] of [
    ['a', /yes +globex.pricing +would be asked\n +yes +acme.gateway +would get the reply/],
    ['secret', /no +acme.gateway .*label of globex.pricing. model-class-violation/],
    ['german', /no +acme.gateway .*residency-violation/],
    ['twice', /ambiguous-route/],
  ])
    expect((await check(globex, '--topic', topic, ...POLICY)).stdout).toMatch(said)
})

test("a route's rules and a service's token are added, shown and checked", async () => {
  const folder = new Folder(scratch())
  await init(folder, { id: 'acme.gateway', location: 'DE' })
  const run = (line, ...more) => stampgate(folder.dir, ...line.split(' '), ...more)
  const token = join(folder.secretsDir, 'lab.token')
  const addService = () =>
    run('peer add --hub acme.lab --clearance internal --service http://127.0.0.1:9000 --service-token-file', token)
  writeFileSync(token, 'two\nlines')
  expect((await addService()).stderr).toContain('one word')
  writeFileSync(token, 'sk-1')
  await addService()
  expect(folder.config().peers['acme.lab'].service_token_file).toBe('secrets/lab.token')

  const add = (flags, ...more) => run(`route add --from acme.hub --to acme.lab --topics lab --calls ${flags}`, ...more)
  expect((await add('--paths', '/results')).stderr).toContain('must be a method and a path')
  expect((await add('--resources')).stderr).toContain('only for a route that has tools')
  expect((await add('--tools get_result,list_* --resources --paths', '* /mcp')).code).toBe(0)
  const rules = 'paths * /mcp; tools get_result, list_*; resources'
  expect((await run('peer list')).stdout).toContain(`calls (${rules})`)
  expect((await check({ folder }, '--topic', 'lab', ...POLICY)).stdout).toContain(
    `would be asked, but only for ${rules}\n  yes`,
  )
  await add('--origins acme.hub')
  expect((await add('--tools other')).stdout).toContain('still allows every request')
})

test('call prints a stream as it arrives, and exits with 1 if it breaks off', async () => {
  const service = await streamingService()
  const { acme } = await callers(serviceAt(service.url))
  const run = launch(process.execPath, [bin('stampgate'), '--dir', acme.folder.dir, 'call', ...TOKEN, 'a'])
  const response = await service.next()
  response.write('first')
  await printed(run, (text) => text.includes('first'))
  response.destroy()
  expect([await run.exited, run.stdout, run.stderr]).toEqual([1, 'first', expect.stringContaining('reply-broken')])
})
