import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { connect } from 'node:net'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { callers, expectClosed, openCall, reading, serviceAt, streamingService } from '../support/calls.js'
import { certificate } from '../support/certificate.js'
import { mockServer, scratch, stampgate } from '../support/environment.js'
import { route, single, unstartedPair } from '../support/gateway.js'
import { exampleNginxTo, NGINX, nginxTo } from '../support/nginx.js'
import { hub, textOf, unsigned } from '../support/parties.js'
import { auditClean, numbered, reload } from '../support/scenario.js'

const openssl = (words, ...more) => execFileSync('openssl', [...words.split(' '), ...more], { stdio: 'ignore' })

/** An HTTPS_PROXY on loopback, which takes every tunnel to `port` and notes where each was meant to go. */
async function tunnelsTo(port) {
  const asked = []
  const proxy = createServer().on('connect', ({ url }, near) => {
    asked.push(url)
    const far = connect(port, '127.0.0.1', () => near.write('HTTP/1.1 200 OK\r\n\r\n'))
    for (const [from, to] of [
      [near, far],
      [far, near],
    ])
      from.on('error', () => to.destroy()).pipe(to)
  })
  await once(proxy.listen(0, '127.0.0.1'), 'listening')
  vi.stubEnv('https_proxy', `http://127.0.0.1:${proxy.address().port}`)
  vi.stubEnv('no_proxy', 'other.test')
  onTestFinished(() => {
    vi.unstubAllEnvs()
    proxy.close()
  })
  return asked
}

/** A sender and a receiver. `caller` has the `settings` for reaching the port `far`. */
async function ends(link) {
  const { acme, globex } = await unstartedPair({ link: link === 'pull' ? 'pull' : 'push' })
  if (link !== 'webhook') {
    const [caller, called] = link === 'push' ? [acme, globex] : [globex, acme]
    await called.start()
    const setting = link === 'push' ? 'push_to' : 'pull_from'
    return { acme, all: [acme, globex], to: globex.id, caller, peer: called.id, setting, far: called.port }
  }
  const url = await mockServer((_request, _body, response) => response.end())
  Object.assign(acme.config, {
    peers: { ...hub('acme.hub', 'DE'), ...hub('acme.reader', 'DE') },
    routes: [route('acme.hub', 'acme.reader')],
  })
  const peer = 'acme.reader'
  return { acme, all: [acme], to: peer, caller: acme, peer, setting: 'webhook', far: new URL(url).port }
}

describe.runIf(NGINX)('behind nginx', () => {
  test('with its buffering on, a stream arrives as it is produced, a break shows, and a hang-up cancels', async () => {
    const service = await streamingService()
    const { acme } = await callers(serviceAt(service.url))
    const nginx = await nginxTo(acme.port, 'proxy_http_version 1.1;')
    const opened = async () => {
      const [body, response] = [reading(await openCall(nginx, 'a')), await service.next()]
      response.write('first')
      expect(await body.until('first')).toBe('first')
      return { body, response }
    }
    const [broken, cancelled] = [await opened(), await opened()]
    broken.response.destroy()
    expect(await broken.body.rest()).toBe('broken')
    await cancelled.body.cancel()
    await expectClosed(cancelled.response)
  })

  test.each(['push', 'pull', 'webhook'])(
    "%s goes through HTTPS_PROXY, with the peer's own certificates",
    async (link) => {
      const { acme, all, to, caller, peer, setting, far } = await ends(link)
      const [ours, dir] = [certificate(), scratch()]
      const [cert, key] = [join(dir, 'cert.pem'), join(dir, 'key.pem')]
      openssl(
        'req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=DNS:peer.test',
        '-out',
        cert,
        '-keyout',
        key,
      )
      const nginx = await exampleNginxTo(far)
      await nginx.restart(
        (port) => `server {
        listen 127.0.0.1:${port} ssl; ssl_certificate ${cert}; ssl_certificate_key ${key};
        ssl_verify_client on; ssl_client_certificate ${ours.cert};
        location / {
          proxy_pass http://127.0.0.1:${far}; proxy_http_version 1.1;
          proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
        }
      }`,
      )
      const asked = await tunnelsTo(nginx.port)
      const settings = Object.assign(caller.config.peers[peer], { [setting]: 'https://peer.test' })
      await caller.start()
      await acme.send('acme.hub', numbered(2))
      await caller.expectPeer(peer, { links: [{ error: expect.stringMatching(/self.signed/) }] })
      settings.tls = { ca: cert, ...ours }
      await reload(caller)
      await acme.expectPeer(to, { delivered: 2 })
      expect(new Set(asked)).toEqual(new Set(['peer.test:443']))
      await auditClean(...all)
    },
  )

  test("with its defaults, an 800 KB payload waits under the proxy's limit, blocks nothing, and goes once that is raised", async () => {
    const { acme, globex } = await unstartedPair()
    const nginx = await nginxTo(globex.port)
    acme.config.peers[globex.id].push_to = nginx.url
    await globex.start()
    await (await acme.start()).send('acme.hub', [unsigned('before'), unsigned('x'.repeat(800_000)), unsigned('after')])
    await acme.expectPeer(globex.id, { state: 'up', delivered: 2, parked_by_code: { 'proxy-limit': 1 } }, 5000)
    const [status, check] = await Promise.all(['status', 'check'].map((name) => stampgate(acme.folder.dir, name)))
    expect(status.stdout).toMatch(/proxy-limit.*proxy/)
    expect(check).toMatchObject({ code: 1, stdout: expect.stringMatching(/FAIL.*client_max_body_size/) })
    await nginx.configure('client_max_body_size 8m;')
    acme.clock.pass(10_000)
    await acme.expectPeer(globex.id, { delivered: 3, parked: 0 })
    expect((await globex.receive('globex.hub', 3)).map((each) => textOf(each).length)).toEqual([6, 5, 800_000])
    await auditClean(acme, globex)
  })

  test('with its defaults, check and the status of a pull link name the dropped upgrade', async () => {
    const { acme, globex } = await unstartedPair({ link: 'pull' })
    globex.config.peers[acme.id].pull_from = (await nginxTo(acme.port)).url
    await acme.start()
    await globex.start()
    expect(await stampgate(globex.folder.dir, 'check')).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/FAIL +acme.gateway +pull .*drops the upgrade/),
    })
    await globex.expectPeer(acme.id, { links: [{ error: expect.stringContaining('drops the upgrade') }] })
  })
})

test('check fails on our own expired certificate', async () => {
  const gateway = await single()
  await gateway.stop()
  const { cert, key } = certificate()
  openssl('x509 -days -1 -in', cert, '-signkey', key, '-out', `${cert}.old`)
  gateway.config.tls = { cert: `${cert}.old`, key }
  expect(await stampgate(gateway.write().folder.dir, 'check')).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/FAIL +Our certificate expired at \d{4}/),
  })
})
