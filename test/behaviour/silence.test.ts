import { expect, inject, test } from 'vitest'
import { range } from '../support/environment.js'
import { unstartedPair } from '../support/gateway.js'
import { textOf, unsigned } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'

// One test for both kinds of link, because each has to sit out its real timeouts.
test('a link that goes silent without closing is noticed at both ends, and loses nothing', {
  timeout: 120_000,
}, async () => {
  const runtime = inject('runtime') === 'node' ? 'process' : 'workerd'
  const pairs = [
    await unstartedPair({ runtimes: [runtime, runtime] }),
    await unstartedPair({ link: 'pull', runtimes: [runtime, runtime] }),
  ]
  const [push, pull] = pairs
  const proxies = [await proxyTo(push.globex.port), await proxyTo(pull.acme.port), await proxyTo(push.globex.port)]
  push.acme.config.peers['globex.gateway'].push_to = proxies[0].url
  pull.globex.config.peers['acme.gateway'].pull_from = proxies[1].url
  for (const { acme, globex } of pairs) {
    await Promise.all([acme.start(), globex.start()])
    await acme.send('acme.hub', [unsigned('0')])
    await acme.expectPeer(globex.id, { delivered: 1 })
  }
  const abandoned = await Object.assign(Object.create(push.globex), { url: proxies[2].url }).socket('globex.hub')
  abandoned.send({ type: 'ping' })
  await abandoned.next('pong')

  for (const proxy of proxies) proxy.silence()
  for (const { acme } of pairs)
    await acme.send(
      'acme.hub',
      range(9, 1).map((index) => unsigned(String(index))),
    )
  await push.globex.expectPeer('globex.hub', { sockets: 0 }, 75_000)
  for (const { acme, globex } of pairs) {
    await acme.expectPeer(globex.id, { delivered: 10 }, 75_000)
    expect((await globex.receive('globex.hub', 10)).map(textOf)).toEqual(range(10).map(String))
  }
})
