import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { connect } from 'node:net'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { Client } from '../../src/node/index.js'
import { networkFor } from '../../src/node/network.js'
import { proxyFor } from '../../src/node/proxy.js'
import { certificate } from '../support/certificate.js'
import { bin, eventually, execute, freePort, launch, program, requireProgram, scratch } from '../support/environment.js'
import { ADMIN_TOKEN, single } from '../support/gateway.js'
import { exampleNginxTo, NGINX, nginxTo, untilListening } from '../support/nginx.js'
import { POLICY, tokenOf } from '../support/parties.js'

const TINYPROXY = program('tinyproxy')
const pem = (file) => readFileSync(file, 'utf8')
const draft = (payload = 'hello') => ({ topic: 'trades.executed', payload, sovereignty: POLICY })

function clientAt(url, gateway, hub, tls) {
  const client = new Client({ url, gateway: gateway.id, cards: [gateway.self.card], token: tokenOf(hub) })
  return Object.assign(client, { network: networkFor(tls) })
}

async function first(client) {
  const onDrop = (reason) => Promise.reject(reason)
  for await (const { payload } of client.subscribe({ onDrop })) return Buffer.from(payload).toString()
}

test.each([
  [{ HTTPS_PROXY: 'http://p:1' }, 'https://a.example', 'p:1'],
  [{ https_proxy: 'p:2', HTTPS_PROXY: 'http://p:1' }, 'wss://a.example', 'p:2'],
  [{ HTTPS_PROXY: 'p:1' }, 'https://127.0.0.1:8787', undefined],
  [{ HTTPS_PROXY: 'p:1' }, 'http://localhost', undefined],
  [{ HTTPS_PROXY: 'p:1' }, 'https://[::1]', undefined],
  [{ HTTPS_PROXY: 'p:1', NO_PROXY: '*' }, 'https://a.example', undefined],
  [{ HTTPS_PROXY: 'p:1', no_proxy: 'x, A.example' }, 'https://b.a.example', undefined],
  [{ HTTPS_PROXY: 'p:1', NO_PROXY: '.a.example' }, 'https://a.example', undefined],
  [{ HTTPS_PROXY: 'p:1', NO_PROXY: 'a.example' }, 'https://ba.example', 'p:1'],
  [{ HTTPS_PROXY: 'p:1', NO_PROXY: 'a.example:443' }, 'wss://a.example', undefined],
  [{ HTTPS_PROXY: 'p:1', NO_PROXY: 'a.example:443' }, 'https://a.example:8443', 'p:1'],
  [{ HTTPS_PROXY: 'p:1', NO_PROXY: '192.0.2.0/24' }, 'https://192.0.2.7', undefined],
  [{ HTTPS_PROXY: 'p:1', NO_PROXY: '192.0.2.0/99,2.7,192.0.2.8' }, 'https://192.0.2.7', 'p:1'],
  [{ HTTPS_PROXY: 'p:1', NO_PROXY: '2001:db8::/32' }, 'https://[2001:db8::1]', undefined],
])('with %j, %s goes through %s', (env, url, host) => {
  expect(proxyFor(new URL(url), env)?.host).toBe(host)
})

test('a proxy setting that cannot be used is named, without its password', () => {
  for (const HTTPS_PROXY of ['socks5://u:secret@p', 'http://u:secret#@p'])
    expect(() => proxyFor(new URL('https://a.example'), { HTTPS_PROXY })).toThrow(/^HTTPS_PROXY must(?!.*secret)/)
})

/** A gateway with TLS under the name gateway.test, which only a real tinyproxy can reach, through a relay of ours. */
async function behindProxy() {
  const dir = scratch()
  const [cert, key, settings] = ['cert.pem', 'key.pem', 'tinyproxy.conf'].map((name) => join(dir, name))
  const request = 'req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=DNS:gateway.test'
  execFileSync(requireProgram('openssl'), [...request.split(' '), '-out', cert, '-keyout', key], { stdio: 'ignore' })
  const gateway = await single({ tls: { cert, key } })
  const relay = createServer().on('connect', (_, near) => {
    const far = connect(gateway.port, '127.0.0.1', () => near.write('HTTP/1.1 200 OK\r\n\r\n'))
    near
      .on('error', () => far.destroy())
      .pipe(far)
      .on('error', () => near.destroy())
      .pipe(near)
  })
  await once(relay.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void relay.close())
  const port = await freePort()
  const lines = [
    `Port ${port}`,
    'Listen 127.0.0.1',
    'BasicAuth acme pass-word',
    `Upstream http 127.0.0.1:${relay.address().port}`,
  ]
  writeFileSync(settings, `${lines.join('\n')}\n`)
  launch(TINYPROXY, ['-d', '-c', settings])
  await untilListening(port)
  const env = (password) => ({ https_proxy: `http://acme:${password}@127.0.0.1:${port}`, no_proxy: 'other.test' })
  return { gateway, cert, env, url: 'https://gateway.test' }
}

describe.runIf(TINYPROXY)('through a proxy that wants a password', () => {
  test('the client publishes and subscribes, and a wrong password is blamed on the proxy', async () => {
    const { gateway, cert, env, url } = await behindProxy()
    const use = (password) => {
      for (const [name, value] of Object.entries(env(password))) vi.stubEnv(name, value)
    }
    onTestFinished(() => vi.unstubAllEnvs())
    const [writer, reader] = ['acme.hub', 'acme.reader'].map((hub) => clientAt(url, gateway, hub, { ca: pem(cert) }))
    use('pass%2Dword')
    await writer.publish(draft())
    expect(await first(reader)).toBe('hello')
    use('wrong')
    await expect(writer.publish(draft())).rejects.toThrow(
      /^(?!.*wrong).*proxy 127.*HTTP 40[17].*password in HTTPS_PROXY/,
    )
    await expect(first(reader)).rejects.toThrow(/proxy 127.*HTTP 40[17].*password in HTTPS_PROXY/)
  })

  test('the commands go through it', async () => {
    const { gateway, cert, env, url } = await behindProxy()
    const options = { env: { ...env('pass-word'), NODE_EXTRA_CA_CERTS: cert, STAMPGATE_ADMIN_TOKEN: ADMIN_TOKEN } }
    const run = (...args) =>
      execute(process.execPath, [bin('stampgate'), '--dir', gateway.folder.dir, ...args, '--url', url], options)
    const [status, subscribe] = await Promise.all([
      run('status'),
      run('subscribe', '--until-live', '--token', tokenOf('acme.reader')),
    ])
    expect([status, subscribe]).toMatchObject([
      { code: 0, stdout: expect.stringContaining('acme.reader') },
      { code: 0, stderr: '' },
    ])
  })
})

describe.runIf(NGINX)('behind nginx', () => {
  test('examples/nginx.conf passes the largest payload and a WebSocket, and keeps the admin calls in', async () => {
    const gateway = await single()
    const { url, ca, run } = await exampleNginxTo(gateway.port)
    const tls = { ca: pem(ca) }
    const payload = 'x'.repeat(1_048_576)
    await clientAt(url, gateway, 'acme.hub', tls).publish(draft(payload))
    expect((await first(clientAt(url, gateway, 'acme.reader', tls))).length).toBe(payload.length)
    const status = async (path) => (await networkFor(tls).fetch(url + path)).status
    expect([await status('/healthz'), await status('/admin/status')]).toEqual([200, 404])
    // It warns whenever it writes a body to disk.
    expect(run.stderr).toBe('')
  })

  test('mutual TLS needs both the authority and our certificate, for calls and for sockets', async () => {
    const [gateway, ours] = [await single(), certificate()]
    const { url, ca } = await exampleNginxTo(gateway.port, `ssl_verify_client on; ssl_client_certificate ${ours.cert};`)
    const tls = { ca: pem(ca), cert: pem(ours.cert), key: pem(ours.key) }
    await clientAt(url, gateway, 'acme.hub', tls).publish(draft())
    expect(await first(clientAt(url, gateway, 'acme.reader', tls))).toBe('hello')
    expect((await networkFor({ ca: tls.ca }).fetch(`${url}/healthz`)).status).toBe(400)
    await expect(first(clientAt(url, gateway, 'acme.reader', { ca: tls.ca }))).rejects.toThrow(
      /400.*client certificate/,
    )
    await expect(clientAt(url, gateway, 'acme.hub', { ca: tls.ca }).publish(draft())).rejects.toThrow(
      /400.*client certificate/,
    )
    const distrustful = { ...tls, ca: tls.cert }
    await expect(networkFor(distrustful).fetch(`${url}/healthz`)).rejects.toMatchObject({
      cause: { code: 'DEPTH_ZERO_SELF_SIGNED_CERT' },
    })
    await expect(first(clientAt(url, gateway, 'acme.reader', distrustful))).rejects.toThrow(/self.signed/)
  })

  test('with its defaults, the body limit and the dropped upgrade are named, and a 502 is tried again', async () => {
    const gateway = await single()
    const { url, run } = await nginxTo(gateway.port)
    const client = clientAt(url, gateway, 'acme.hub')
    await expect(client.publish(draft('x'.repeat(800_000)))).rejects.toThrow(/proxy.*client_max_body_size/)
    await expect(first(client)).rejects.toThrow(/HTTP 401.*drops the upgrade/)
    await gateway.stop()
    const published = client.publish(draft())
    await eventually(() => expect(run.stderr).toContain('Connection refused'))
    await gateway.resume()
    expect((await published).status).toBe('accepted')
  })
})
