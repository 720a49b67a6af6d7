// A call that meets the real code of 0.2.0 anywhere on its way gets a whole reply, as it did in that release.
import { describe, expect, test } from 'vitest'
import {
  echoService,
  expectCall,
  failureOf,
  openCall,
  serviceAt,
  unstartedCallers,
  unstartedRow,
} from '../support/calls.js'
import { eventually, sleep } from '../support/environment.js'
import { hasHistory, markPeriod, oldRelease } from '../support/old-release.js'
import { hub } from '../support/parties.js'
import { auditClean } from '../support/scenario.js'

const slowService = () =>
  echoService(async ({ url }, _, response) => {
    if (url === '/large') return response.end(Buffer.alloc(1_048_577))
    response.write('one ')
    await sleep(300)
    if (url !== '/hang') response.end('two')
  })

describe.skipIf(!hasHistory())('with 0.2.0', () => {
  const pushing = (pricing) => unstartedCallers(pricing)
  const pulling = (pricing) => unstartedCallers(pricing, { dials: 'globex' })
  test.each([
    ['acme', 'over a pull link', pulling],
    ['globex', 'over a pull link', pulling],
    ['acme', 'in a row', unstartedRow],
    ['middle', 'in a row', unstartedRow],
    ['globex', 'in a row', unstartedRow],
    ['acme', 'over push links', pushing],
    ['globex', 'over push links', pushing],
  ])('at %s %s, a reply comes whole, and an event stream is refused at once', async (old, _, federate) => {
    const service = await slowService()
    const { ask, start, ...gateways } = await federate(serviceAt(service.url))
    gateways[old].release = await oldRelease()
    await start()
    const whole = await ask('a')
    expect([whole.body, whole.headers.get('content-length')]).toEqual(['one two', '7'])
    expect(await (await gateways.acme.client('acme.hub').call('a')).text()).toBe('one two')
    expect(failureOf(await ask('a/large'))).toBe('502 reply-too-large')
    expect(failureOf(await ask('a', { headers: { accept: 'text/event-stream' } }))).toBe('405 streaming-unsupported')
    const large = { method: 'POST', body: Buffer.alloc(1_048_577) }
    expect(failureOf(await ask('a', large))).toBe('413 envelope-too-large')
    expect(failureOf(await ask('a/hang', { headers: { 'stampgate-timeout': '1' } }))).toBe('504 call-timeout')

    const caller = new AbortController()
    const abandoned = openCall(gateways.acme, 'a', { signal: caller.signal, headers: { accept: '*/*' } }).catch(
      () => undefined,
    )
    await eventually(() => expect(service.requests).toHaveLength(5))
    caller.abort()
    await abandoned
    expect((await ask('a')).body).toBe('one two')
    await auditClean(...Object.values(gateways))
  })

  test('as the calling client, a reply comes whole', async () => {
    const { acme, start } = await unstartedCallers(serviceAt((await slowService()).url))
    const old = await oldRelease()
    await start()
    const client = Object.assign(acme, { release: old }).client('acme.hub')
    expect(await (await client.call('a')).text()).toBe('one two')
    await expect(client.call('a/large')).rejects.toMatchObject({ code: 'reply-too-large' })
  })

  test('as the subscriber that answers, a call is answered, and an event stream is refused at once', async () => {
    const { globex, ask, start } = await unstartedCallers(hub('globex.pricing', 'FR')['globex.pricing'])
    const old = await oldRelease()
    await start()
    const subscription = Object.assign(globex, { release: old }).client('globex.pricing').subscribe()
    const answering = (async () => {
      for await (const { reply } of subscription) await reply({ body: 'whole' })
    })()
    expect((await ask('a')).body).toBe('whole')
    expect(failureOf(await ask('a', { headers: { accept: 'text/event-stream' } }))).toBe('405 streaming-unsupported')
    await subscription.close()
    await answering
  })

  test('as the auditor, an export with a stream asks for an upgrade, and one with whole replies passes', async () => {
    const { acme, ask, start } = await unstartedCallers(
      serviceAt(
        (
          await echoService(async ({ url }, _, response) => {
            if (url === '/stream') await sleep(response.write('one') && 300)
            response.end('two')
          })
        ).url,
      ),
    )
    const { verifyChain } = await oldRelease()
    await start()
    await expectCall(acme, await ask('a'), { state: 'answered' })
    const whole = await markPeriod(verifyChain, acme)
    await ask('a/stream')
    const streamed = await markPeriod(verifyChain, acme)
    expect((await whole()).stdout).toContain('1 answered')
    expect((await streamed()).stdout).toContain('Upgrade stampgate')
  })
})
