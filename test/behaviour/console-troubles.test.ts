// The console must not look better than the gateway is. Each test brings about one state, and reads the page in Chromium.

import { appendFileSync } from 'node:fs'
import { describe, expect, inject, test } from 'vitest'
import { CHROMIUM, violationsOn } from '../support/browser.js'
import { callers, echoService, openCall, reading, serviceAt, streamingService } from '../support/calls.js'
import { consoleOpener, named, orders, withDate, withWebhook } from '../support/console.js'
import { about, eraseSubject } from '../support/data-subjects.js'
import { eventually, freePort, range, sleep } from '../support/environment.js'
import { erase } from '../support/erasure.js'
import { federation, organisation, startAll } from '../support/federation.js'
import { smallFile } from '../support/files.js'
import { pair, partner, route, single, unstartedPair } from '../support/gateway.js'
import { operators, tokenFor } from '../support/login.js'
import { gatewayParty, hub } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'
import { DAY, MINUTE, reload, rotated } from '../support/scenario.js'
import { copyStore } from '../support/witnessing.js'

const consoleAt = consoleOpener()
const isInProcess = inject('runtime') === 'node'
const DECISIONS = '[data-key=decisions] tbody tr'

describe.skipIf(!CHROMIUM || inject('store') === 'postgres')('the console', () => {
  test('calls that time out are trouble, and it names who last had them', async () => {
    const { acme, globex, ask } = await callers(serviceAt((await echoService(() => undefined)).url))
    const [ours, theirs] = [await consoleAt(acme.url), await consoleAt(globex.url)]
    await Promise.all(range(5).map(() => ask('prices', { headers: { 'stampgate-timeout': '2' } })))
    await ours.comesToShow(
      '#health',
      '5 calls failed in the last hour, last held by the service behind globex.gateway.',
    )
    await theirs.comesToShow('#health', '5 calls failed in the last hour, last held by globex.pricing.')
    expect(await ours.page.locator('article tbody tr').count()).toBe(5)
    expect(await ours.page.locator('[data-key=decisions] .good').count()).toBe(0)
    expect(await violationsOn(ours.page)).toEqual([])
    await ours.page.locator('article').getByRole('link').first().click()
    await ours.shows('#view', 'Call No reply came in time.')
  })

  test("an erasure that a hub cannot confirm has a card that leads to the envelope, or to the person's request", async () => {
    const gateway = await single()
    const socket = await gateway.socket('acme.reader', '', { acks: true })
    await gateway.send('acme.hub', [named('withdrawn'), about('acme:P1001', 'x', { meta: { message_id: 'result' } })])
    await socket.next('envelope', 2)
    await gateway.admin('erase?message_id=withdrawn', { method: 'POST' })
    const { page, comesToShow, shows, textOf } = await consoleAt(gateway.url)
    await comesToShow('#health', 'acme.reader cannot confirm 1 erasure.')
    expect(await textOf('article')).toContain('(erasure-unsupported)')
    await page.locator('article').getByRole('link', { name: 'Trace withdrawn' }).click()
    await shows('#view', /Trace of withdrawn.* acme.reader: cannot confirm/)

    await gateway.admin('data-subjects/erase', { method: 'POST', body: '{"data_subject":"P1001"}' })
    await page.goBack()
    await page.locator('article tr', { hasText: "A person's data" }).getByRole('link').click()
    await shows('#view', /Erasure of a person's data.* shared admin token.* acme.reader: cannot confirm/)
    expect(await page.content()).not.toContain('P1001')
  })

  test.runIf(isInProcess)('a refused reload has a card with the error, until the settings are mended', async () => {
    const gateway = await single()
    const { comesToShow, textOf } = await consoleAt(gateway.url)
    appendFileSync(gateway.folder.configFile, '\nretention = 7 days\n')
    await comesToShow('#health', 'The gateway has refused its changed settings.')
    expect(await textOf('article')).toMatch(
      /stampgate.toml.* Line \d+, column \d+ is not valid TOML.* keeps its earlier/,
    )
    expect((await gateway.admin('status')).problems).toMatchObject([{ code: 'reload-refused' }])
    await reload(gateway)
    await comesToShow('#health', 'No trouble seen.')
  })

  test('the latest decisions outlast a backlog that drains, have erasures, and can be filtered', async () => {
    const { gateway, hook } = await withWebhook(503, {
      peers: hub('acme.us', 'US'),
      routes: [route('acme.hub', 'acme.us', ['abroad'])],
    })
    await gateway.post('acme.hub', named('too-far', { residency: 'US' }))
    await gateway.send('acme.hub', [named('held-back', { topic: 'abroad' }), ...orders(70)])
    hook.status = 200
    await gateway.admin('redrive', { method: 'POST' })
    await gateway.expectPeer('acme.hook', { delivered: 71 })
    await gateway.admin('erase?message_id=order-3', { method: 'POST' })
    const { page, press, shows, textOf } = await consoleAt(gateway.url)
    expect(await page.locator(DECISIONS).count()).toBe(25)
    expect(await textOf(DECISIONS)).toMatch(
      /order-3 .* erased on request of someone with the shared .* order-69 .* accepted/,
    )
    expect(await textOf('.tile')).toContain('Withheld 1 ')
    for (const [outcome, row] of [
      ['refused', /^too-far (?!.*order)/],
      ['withheld', /^held-back abroad .* withheld from acme.us(?!.*order)/],
      ['erased', /^order-3 (?!.*accepted)/],
    ]) {
      await press(outcome, 'link')
      await shows(DECISIONS, row)
      expect(await textOf('[aria-current=true]')).toBe(outcome)
    }
    expect(await violationsOn(page)).toEqual([])
  })

  test('an envelope that expires is shown with its id, its topic and a link', async () => {
    const gateway = await single()
    await gateway.send(
      'acme.hub',
      ['brief-1', 'brief-2'].map((id) => named(id, { ttl_seconds: 1 })),
    )
    const { page, comesToShow, shows, textOf } = await consoleAt(gateway.url)
    await comesToShow('article', withDate('2 envelopes expired undelivered.* brief-2 trades.executed DATE acme.reader'))
    expect(await textOf(DECISIONS)).toMatch(withDate('brief-1 trades.executed DATE expired before acme.reader'))
    await page.locator('article').getByRole('link', { name: 'Trace brief-1' }).click()
    await shows('.steps', 'expired for acme.reader')
  })

  test('the contact of a partner that pulls and has frozen is the time of its last frame', async () => {
    const { acme, globex } = await unstartedPair({ link: 'pull' })
    const proxy = await proxyTo(acme.port)
    globex.config.peers[acme.id].pull_from = proxy.url
    await acme.start().then(() => globex.start())
    const { page, refresh } = await consoleAt(acme.url)
    await acme.expectPeer(globex.id, { sockets: 1 })
    const sentAt = Date.now()
    await acme.send('acme.hub', orders(1))
    await acme.expectPeer(globex.id, { delivered: 1 })
    proxy.passes = () => false
    await sleep(500)
    const frozenAt = Date.now()
    await sleep(1000)
    await refresh()
    const contact = page.locator('[data-key=Peers] [data-key="globex.gateway"] time')
    const shown = Date.parse(await contact.getAttribute('datetime'))
    expect([(await acme.peer(globex.id)).sockets, shown >= sentAt, shown <= frozenAt]).toEqual([1, true, true])
  })

  test('a trace says why an envelope waits, and that an erasure cancelled it', async () => {
    const away = gatewayParty('umbrella', 'EU')
    const peers = partner(away, { push_to: `http://127.0.0.1:${await freePort()}` })
    const gateway = await single({ peers, routes: [route('acme.hub', away.id)] }, [away])
    const sent = named('waiting')
    await gateway.send('acme.hub', [sent])
    await gateway.expectPeer(away.id, { state: 'down' })
    const { enter, shows, comesToShow, textOf } = await consoleAt(gateway.url)
    await enter('#message', 'waiting')
    await shows('.steps', /queued for umbrella.gateway. It waits because that peer is down. unreachable: /)
    expect(await textOf('.steps')).toContain('queued for acme.reader. It waits because that peer has never connected.')
    await gateway.admin('discard?peer=acme.reader', { method: 'POST' })
    await erase(gateway, sent)
    await comesToShow('.steps', /discarded for acme.reader.* cancelled for umbrella.gateway. The envelope was erased/)
  })

  test("Discard after someone else's Redrive, and Redrive while the peer is down, say what happened", async () => {
    const { gateway, hook } = await withWebhook(422, { operators: operators({ bob: 'operator' }) })
    await gateway.send('acme.hub', orders(3))
    await gateway.expectPeer('acme.hook', { parked: 3 })
    const { press, shows, comesToShow, textOf } = await consoleAt(gateway.url)
    await press('Discard all 3…')
    await gateway.call({ token: tokenFor('bob') }, '/admin/redrive', { method: 'POST' })
    await gateway.expectPeer('acme.hook', { parked: 3 })
    await press('Discard')
    await shows('#report', /^Nothing was discarded .* they were redriven by bob \(personal token\).* It has 3 parked/)

    hook.status = 503
    await gateway.send('acme.hub', [named('late')])
    await gateway.expectPeer('acme.hook', { state: 'down' })
    await press('Redrive all 3')
    await shows(
      '#report',
      /^acme.hook was down, so 3 envelopes could not be sent at once.* It is down. .* It has 4 queued/,
    )
    hook.status = 200
    await comesToShow('#report', 'Since then it has taken 4')
    expect(await textOf('#report')).not.toContain('It is down')
  })

  test('an envelope that the link retries has no Redrive, though our own settings have parked another under its code', async () => {
    const { acme, globex } = await unstartedPair({ globex: { routes: [] } })
    acme.config.routes[0].topics = ['kept', 'dropped']
    await acme.start()
    await acme.send('acme.hub', [named('ours', { topic: 'dropped' }), named('theirs', { topic: 'kept' })])
    await globex.start().then(() => acme.change((config) => config.routes[0].topics.pop()))
    await acme.expectPeer(globex.id, { parked_by_code: { 'no-route': 2 }, retrying_by_code: { 'no-route': 1 } })
    const { page, enter, shows } = await consoleAt(acme.url)
    for (const [id, buttons] of [
      ['ours', ['Redrive', 'Discard…']],
      ['theirs', ['Discard…']],
    ]) {
      await enter('#message', id)
      await shows('#view h3', `${id} on`)
      expect(await page.locator('#view button').allInnerTexts()).toEqual(buttons)
    }
  })

  test('a peer id of 200 characters fits on a desktop and a phone, whose buttons fit a finger', async () => {
    const { gateway } = await withWebhook(422)
    const long = `acme.${'w'.repeat(195)}`
    await gateway.change(({ peers, routes }) => {
      peers[long] = { ...peers['acme.hook'], token_sha256: undefined }
      routes.push(route('acme.hub', long))
    })
    await gateway.send('acme.hub', orders(1))
    await gateway.expectPeer(long, { parked: 1 })
    const { page, shows } = await consoleAt(gateway.url)
    for (const [hash, said] of [
      ['', 'Needs attention'],
      [`parked?peer=${long}&code=webhook-refused`, '1 of 1'],
      ['traces?message_id=order-0', 'Trace of'],
    ]) {
      await page.evaluate((wanted) => location.assign(`#${wanted}`), hash)
      await shows('#view', said)
      for (const width of [1280, 390]) {
        await page.setViewportSize({ width, height: 800 })
        expect(await page.evaluate(() => document.documentElement.scrollWidth), hash).toBe(width)
      }
      const heights = await page.locator('button:visible').evaluateAll((all) => all.map((each) => each.offsetHeight))
      expect([heights.length > 2, Math.min(...heights)]).toEqual([true, 44])
    }
  })

  test('after Discard by keyboard the focus is on its note, and the note of an error goes once that has passed', async () => {
    const { gateway } = await withWebhook(422)
    await gateway.send('acme.hub', orders(2))
    await gateway.expectPeer('acme.hook', { parked: 2 })
    const { page, press, refresh, shows, textOf } = await consoleAt(gateway.url)
    await press('List all 2', 'link')
    await page.getByRole('button', { name: 'Discard…' }).first().focus()
    for (const key of ['Enter', 'Tab', 'Enter']) await page.keyboard.press(key)
    await shows('#view', '1 of 1')
    expect(await textOf('#report:has(:focus-visible)')).toMatch(/^Discarded 1 envelope/)
    await page.keyboard.press('Enter')
    expect(await page.evaluate(() => document.activeElement.id)).toBe('view')

    await page.route(/console\//, (request) => request.abort())
    await press('Redrive')
    await shows('#stale', 'The gateway does not answer.')
    await page.unroute(/console\//)
    await refresh()
    expect(await textOf('#report')).toContain('It is not known whether the redrive was done.')
    await page.clock.setSystemTime(Date.now() + 11_000)
    await refresh()
    await eventually(async () => expect(await textOf('#outcome')).toBe(''))
  })

  test('files and streams are shown only while there are any', async () => {
    const service = await streamingService()
    const { acme, globex } = await callers(serviceAt(service.url))
    await acme.change(({ routes }) => routes.push(route('acme.hub', globex.id, ['scans.>'])))
    const { page, comesToShow, textOf } = await consoleAt(acme.url)
    expect(await textOf('#view h2')).toBe('Last hour Now Peers Witnesses Latest decisions')

    const body = reading(await openCall(acme, 'a'))
    const response = await service.next()
    response.write('first')
    await body.until('first')
    await acme.post('acme.hub', smallFile().envelope)
    await comesToShow('[data-key="Open streams"] tbody', /acme.hub globex.gateway 1 \d 1 kB/)
    expect(await textOf('[data-key="Files in transit"] tbody')).toBe('acme.hub 0 1')
    expect(await violationsOn(page)).toEqual([])
    response.end()
    await comesToShow('#view', /^(?!.*Open streams)/)
  })

  test('it shows keys and the directory, and follows a rotation and the removal of a member', async () => {
    const [acme, globex] = [await organisation('acme'), await organisation('globex', 'node')]
    const office = await federation([acme, globex])
    await acme.run('peer', 'add', globex.id, '--clearance', 'internal')
    await globex.run('peer', 'add', acme.id, '--clearance', 'internal')
    await startAll([acme, globex])
    const { page, comesToShow, textOf } = await consoleAt(acme.url, { token: acme.folder.adminToken() })
    expect(await textOf('[data-key=Directory]')).toMatch(
      withDate('test-net Version 1, received .* Members 2 Expires DATE'),
    )
    await globex.run('key', 'rotate', '--now')
    const { keyId } = globex.folder.setup().signer(Date.now() + 1000)
    await comesToShow('[data-key=Keys] tbody', new RegExp(`globex.gateway ${keyId} .* version 2, signed by its root`))

    await office.run('federation', 'remove', globex.id)
    await office.run('federation', 'sign')
    await acme.does('join', office.file)
    await comesToShow('article', 'globex.gateway has been removed from the directory, and is cut off')
    expect(await textOf('[data-key=Directory]')).toMatch(/Version 2, .* Members 1/)
    expect(await violationsOn(page)).toEqual([])
  })

  test.runIf(isInProcess)('a recovery names the partner that it waits for, until that has answered', async () => {
    const { acme, globex } = await pair()
    const putBack = await copyStore(acme)
    await (await acme.resume()).send('acme.hub', orders(1))
    await Promise.all([acme.stop(), globex.stop()])
    await putBack().then(() => acme.resume())
    const { comesToShow } = await consoleAt(acme.url)
    await comesToShow('article', 'The gateway is recovering from lost history, and waits for globex.gateway')
    await globex.resume()
    await comesToShow('#view', /^(?!.*is recovering)/)
  })

  test.runIf(isInProcess)('a recovery is not blamed on the hub, and Redrive warns of erased content', async () => {
    const { acme, globex } = await pair()
    await acme.send('acme.hub', orders(2))
    await acme.expectPeer(globex.id, { delivered: 2 })
    const putBack = await copyStore(globex)
    await globex.resume().then(() => acme.send('acme.hub', orders(1, 2)))
    await acme.expectPeer(globex.id, { delivered: 3 })
    await Promise.all([acme.stop(), globex.stop()])
    await putBack().then(() => globex.resume())
    await globex.expectPeer('globex.hub', { parked_by_code: { recovering: 2 } })
    const { page, enter, press, shows, textOf } = await consoleAt(globex.url)
    expect(await textOf('.cause')).toMatch(/Stopped by This gateway.* Retries Yes. They are sent automatically/)
    expect(await textOf('.cause')).not.toMatch(/which refused|then redrive/)
    await press('Redrive all 2…')
    await shows('dialog', /^Redrive 2 envelopes .* erased .* Cancel Redrive$/)
    expect(await violationsOn(page)).toEqual([])
    await press('Cancel')
    await press('Discard all 2…')
    await shows('dialog', /^Discard 2 envelopes .* cannot be undone.* Cancel Discard$/)
    await press('Cancel')
    await enter('#message', 'order-0')
    await press('Redrive…')
    expect((await globex.peer('globex.hub')).parked).toBe(2)
    await press('Redrive')
    await shows('#report', 'Redrove 1 envelope')
  })

  test.runIf(isInProcess)('a gateway that has lost its own history says so for three days', async () => {
    const gateway = await single()
    const putBack = await copyStore(gateway)
    await (await gateway.resume()).send('acme.hub', orders(3))
    await gateway.stop()
    await putBack().then(() => gateway.resume())
    const { comesToShow, textOf } = await consoleAt(gateway.url)
    expect(await textOf('#health')).toContain('The gateway has lost history from its store.')
    expect(await textOf('article')).toMatch(withDate('between DATE and DATE.* publish'))
    gateway.clock.pass(3 * DAY)
    await comesToShow('#health', 'No trouble seen.')
  })

  test('a last key that ends soon is trouble on both sides, until it has a successor', async () => {
    const { acme, globex } = await unstartedPair()
    acme.self.card.keys[0].not_after = new Date(Date.now() + 2.5 * DAY).toISOString()
    await Promise.all([acme.start(), globex.start()])
    const [ours, theirs] = [await consoleAt(acme.url), await consoleAt(globex.url)]
    await ours.comesToShow(
      'article',
      withDate('The gateway is about to lose its last key It has no key after DATE.* stampgate key rotate'),
    )
    await theirs.comesToShow(
      'article',
      withDate('acme.gateway is about to lose its last key It has no key after DATE.* new card'),
    )
    globex.parties = [rotated(acme.self, 'EU', Date.now() + DAY)]
    await reload(globex)
    await theirs.comesToShow('#view', /^(?!.*has no key)/)
    acme.self.card.keys[0].revoked_at = new Date().toISOString()
    globex.parties = [acme.self]
    await reload(globex)
    await theirs.comesToShow('#health', 'acme.gateway has no current key')
  })

  test('a stream that stalls is not blamed on its caller', async () => {
    const service = await streamingService()
    const { acme } = await callers(serviceAt(service.url))
    const { comesToShow, textOf } = await consoleAt(acme.url)
    const body = reading(await openCall(acme, 'a', { headers: { 'stampgate-timeout': '2' } }))
    ;(await service.next()).write('first')
    await body.until('first')
    await comesToShow('article', /1 call failed.* its stream broke off .* 5 bytes/)
    expect(await textOf('#view')).not.toContain('did not confirm')
  })

  test.runIf(isInProcess).each([1, 4])("a person's erasure is listed once, with %i shards", async (shards) => {
    const gateway = await single({ shards })
    await gateway.send(
      'acme.hub',
      range(8).map((index) => about('acme:P1001', 'x', { topic: `results.${index}` })),
    )
    await eraseSubject(gateway, 'P1001')
    gateway.clock.pass(16 * MINUTE)
    const { page, textOf } = await consoleAt(gateway.url)
    expect(await textOf('article')).toContain('acme.hub has yet to confirm 1 erasure')
    expect((await gateway.peer('acme.hub')).erasures_pending).toBe(1)
    const rowsIn = (selector) => page.locator(selector, { hasText: "A person's data" }).count()
    expect([await rowsIn('article[data-key^="acme.hub"] tr'), await rowsIn(DECISIONS)]).toEqual([1, 1])
  })

  test("a person's erasure that a hub cannot confirm is listed once, though each shard records that", async () => {
    const gateway = await single({ shards: 4 })
    const results = range(8).map((index) => about('acme:P1001', 'x', { topic: `results.${index}` }))
    for (const shard of range(4)) await gateway.socket('acme.reader', `shard=${shard}`, { acks: true })
    await gateway.send('acme.hub', results)
    await gateway.expectPeer('acme.reader', { delivered: 8 })
    await eraseSubject(gateway, 'P1001')
    // Each envelope has a notice of its own, beside the person's.
    await gateway.expectPeer('acme.reader', { erasures_unconfirmed: 9 })
    const { page } = await consoleAt(gateway.url, { path: '/console#decisions?outcome=erased' })
    const rows = page.locator(DECISIONS, { hasText: "A person's data" })
    expect(await rows.filter({ hasText: 'erasure unconfirmed by acme.reader' }).count()).toBe(1)
  })

  test('a card that lists only some of its erasures has a link to more', async () => {
    const gateway = await single()
    await gateway.socket('acme.reader', '', { acks: true })
    await gateway.send('acme.hub', orders(6))
    await gateway.expectPeer('acme.reader', { delivered: 6 })
    for (const index of range(6)) await gateway.admin(`erase?message_id=order-${index}`, { method: 'POST' })
    await gateway.expectPeer('acme.reader', { erasures_unconfirmed: 6 })
    const { textOf } = await consoleAt(gateway.url)
    expect(await textOf('article')).toMatch(/cannot confirm 6 erasures.* List more of them/)
  })
})
