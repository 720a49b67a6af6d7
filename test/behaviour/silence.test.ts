import { expect, inject, test } from 'vitest'
import { TestClock } from '../support/clock.js'
import { range, sleep } from '../support/environment.js'
import { unstartedPair } from '../support/gateway.js'
import { textOf, unsigned } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'

// One test for both kinds of link, because on workerd each has to sit out its timeouts: alarms keep the real time.
test('a link that goes silent without closing is noticed at both ends, and loses nothing', {
  timeout: 200_000,
}, async () => {
  const clock = new TestClock()
  const pairs = [await unstartedPair(), await unstartedPair({ link: 'pull' })]
  for (const gateway of pairs.flatMap(Object.values)) gateway.clock = clock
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
  const expectWithinTimeouts = async (gateway, peer, status) => {
    const end = clock.elapsed() + 75_000
    while (clock.elapsed() < end && !expect.objectContaining(status).asymmetricMatch(await gateway.peer(peer))) {
      if (inject('runtime') === 'node') clock.pass(500)
      await sleep(inject('runtime') === 'node' ? 20 : 500)
    }
    expect(await gateway.peer(peer)).toMatchObject(status)
  }
  await expectWithinTimeouts(push.globex, 'globex.hub', { sockets: 0 })
  for (const { acme, globex } of pairs) await expectWithinTimeouts(acme, globex.id, { delivered: 10 })
  for (const { globex } of pairs)
    expect((await globex.receive('globex.hub', 10)).map(textOf)).toEqual(range(10).map(String))
})
