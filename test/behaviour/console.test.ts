// The console in Chromium, used as an operator would use it.

import { createHash } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { describe, expect, inject, onTestFinished, test, vi } from 'vitest'
import { Refusal } from '../../src/base/refusal.js'
import { verifierKeyOf } from '../../src/evidence/note.js'
import { Shard } from '../../src/gateway/shard.js'
import { CHROMIUM, violationsOn } from '../support/browser.js'
import { callers, echoService, serviceAt } from '../support/calls.js'
import { consoleOpener, DATED, named, orders, withDate, withWebhook } from '../support/console.js'
import { eventually, freePort, mockServer, range } from '../support/environment.js'
import { bytesOf, MiB, PART, publishParts, putFile, smallFile } from '../support/files.js'
import { ADMIN_TOKEN, pair, partner, route, single, unstartedPair } from '../support/gateway.js'
import { loginProvider, loginProxy, operators, tokenFor } from '../support/login.js'
import { gatewayParty, hub, party, tokenOf, unsigned } from '../support/parties.js'
import { passOn, proxyTo } from '../support/proxy.js'
import { queueAt } from '../support/queue.js'
import { replicaOf } from '../support/replicas.js'
import { MINUTE, reload } from '../support/scenario.js'
import { copyStore, witnessed } from '../support/witnessing.js'

const consoleAt = consoleOpener()
const isOnPostgres = inject('store') === 'postgres'
const isInProcess = inject('runtime') === 'node'

describe.skipIf(!CHROMIUM || isOnPostgres)('the console', () => {
  test('with 30 peers and one down, health comes first and that peer is at the top', async () => {
    const away = gatewayParty('umbrella', 'EU')
    const hubs = Object.assign({}, ...range(27).map((index) => hub(`acme.desk${index}`, 'DE')))
    const peers = { ...hubs, ...partner(away, { push_to: `http://127.0.0.1:${await freePort()}` }) }
    const gateway = await single({ peers, routes: [route('acme.desk0', away.id)] }, [away])
    await gateway.send('acme.desk0', orders(2))
    await gateway.expectPeer(away.id, { state: 'down' })

    const { page, textOf } = await consoleAt(gateway.url)
    expect((await textOf('#health')).trim()).toBe('umbrella.gateway is down.')
    expect(await textOf('article')).toMatch(/^umbrella.gateway is down push .*Queued for it: 2 envelopes/)
    expect((await page.locator('article').boundingBox()).y).toBeLessThan(200)
    const rows = await page.locator('[data-key=Peers] tbody tr').allInnerTexts()
    expect([rows.length, rows[0]]).toEqual([30, expect.stringMatching(/^umbrella.gateway EU\s+down/)])
  })

  test('when the gateway freezes, it says when its view was last true, and recovers unasked', async () => {
    const gateway = await single()
    let thawed = Promise.resolve()
    // To a browser, a frozen gateway is one that takes the call and says nothing. This one is also under a prefix.
    const proxy = await mockServer(async (request, body, response) => {
      if (await thawed) return response.writeHead(200, { 'content-type': 'text/html' }).end('Sign in to the proxy')
      await passOn(gateway.url + request.url.replace('/ops', ''), request, body, response)
    })
    const { page, shows, textOf } = await consoleAt(`${proxy}/ops`, { path: '/console/' })
    expect(await textOf('#health')).toContain('No trouble seen.')

    let thaw: () => void
    thawed = new Promise((resolve) => (thaw = resolve))
    await page.waitForRequest(/overview/)
    await page.clock.setSystemTime(Date.now() + 60_000)
    await shows(
      '#stale',
      withDate('No fresh answer has come from the gateway. What is shown was last true at DATE, \\d+ s ago'),
    )
    expect(await textOf('#stale')).toContain(await page.locator('#as-of time').textContent())
    expect(await textOf('body')).not.toContain('No trouble seen.')
    expect(await violationsOn(page)).toEqual([])
    thaw()
    await shows('body', 'No trouble seen.')
    expect(await textOf('#stale')).toBe('')

    thawed = Promise.resolve(true)
    await page.evaluate(() => document.dispatchEvent(new Event('visibilitychange')))
    await shows('#stale', 'Something in front of the gateway answered in its place')
  })

  test("32 that a partner has no route for are explained and all listed, and a trace follows their cause's mending", async () => {
    const { acme, globex } = await unstartedPair({ globex: { routes: [] } })
    await Promise.all([acme.start(), globex.start()])
    await acme.send('acme.hub', orders(32))
    await acme.expectPeer(globex.id, { parked: 32 })

    const { page, press, enter, shows, textOf } = await consoleAt(acme.url)
    expect(await textOf('#health')).toContain('globex.gateway has 32 envelopes parked.')
    for (const said of [
      '32 envelopes: No route allows it (no-route)',
      'Topics trades.executed Stopped by globex.gateway, which refused',
      'What to do Ask the partner to add a route',
      'Retries Yes.',
      withDate('Until The first expires at DATE, in (59|60) min'),
      'Redrive sends them again now.',
    ])
      expect(await textOf('article')).toMatch(said)
    await press('List all 32', 'link')
    await shows('#view', '32 of 32')
    expect(await page.locator('tbody td:first-child').allInnerTexts()).toEqual(range(32).map((n) => `order-${n}`))

    await enter('#message', 'order-31')
    await shows('.steps', withDate('DATE accepted from acme.hub DATE parked for globex.gateway: No route allows it'))
    await globex.change((config) => config.routes.push(route(acme.id, 'globex.hub')))
    await acme.admin('redrive', { method: 'POST' })
    await shows('.steps', withDate('DATE delivered to globex.gateway, with its signed receipt'))
    expect(await textOf('.steps')).toMatch(withDate('acme.gateway in EU → globex.gateway in EU, stamped DATE'))
    expect(await textOf('#view')).not.toContain('parked')
  })

  test('each cause has its own pages and buttons, across shards, and says whether the peer or this gateway stopped it', async () => {
    const { gateway, hook } = await withWebhook(422, { shards: 2 })
    const topics = ['a', 'b', 'c', 'd']
    await gateway.send(
      'acme.hub',
      range(60).map((n) => named(`order-${n}`, { topic: topics[n % 4] })),
    )
    await gateway.expectPeer('acme.hook', { parked: 60 })
    hook.status = 503
    await gateway.send('acme.hub', [named('late')])
    await gateway.change((config) => config.routes.pop())
    await gateway.expectPeer('acme.hook', { parked_by_code: { 'no-route': 1, 'webhook-refused': 60 } })

    const { page, press, shows, textOf } = await consoleAt(gateway.url)
    expect(await textOf('.cause')).toMatch(
      /^1 envelope: No route.* This gateway, before sending .*route back.* Retries No.* 60 envelopes: .* acme.hook, which refused .* The first of the oldest 50 expires/,
    )
    await press('Redrive')
    await shows('#report', /^(Redrove|acme.hook was down, so) 1 envelope /)
    const listed = () => page.locator('tbody td:first-child').allInnerTexts()
    await press('List all 60', 'link')
    await shows('#view', '50 of 60')
    const first = await listed()
    await press('Next page', 'link')
    await shows('#view', /10 of 60, oldest first. First page$/)
    expect([...first, ...(await listed())].sort()).toEqual(
      range(60)
        .map((n) => `order-${n}`)
        .sort(),
    )

    await press('Discard all 60…')
    await press('Discard')
    await shows('#report', 'Discarded 60 envelopes')
    await gateway.expectPeer('acme.hook', { parked: 1, parked_by_code: { 'no-route': 1 } })
  })

  test('a rare cause is found behind a large one, and its list keeps up', async () => {
    const { acme, globex } = await unstartedPair()
    globex.config.routes[0].topics = ['routed']
    globex.config.peers['globex.hub'].clearance = 'internal'
    await Promise.all([acme.start(), globex.start()])
    await acme.send('acme.hub', orders(600))
    async function listedAfterParking(id, parked) {
      await acme.send('acme.hub', [named(id, { topic: 'routed', classification: 'restricted' })])
      await acme.expectPeer(globex.id, { parked })
      const { body } = await acme.call(
        { token: ADMIN_TOKEN },
        `/console/parked?peer=${globex.id}&code=clearance-exceeded`,
      )
      return [...new Set(body.match(/rare-\d/g))]
    }
    expect(await listedAfterParking('rare-1', 601)).toEqual(['rare-1'])
    expect(await listedAfterParking('rare-2', 602)).toEqual(['rare-1', 'rare-2'])
    await acme.admin('erase?message_id=rare-1', { method: 'POST' })
    expect(await listedAfterParking('rare-3', 602)).toEqual(['rare-2', 'rare-3'])
  })

  test('Redrive says what came of it, and Discard asks first', async () => {
    const { gateway, hook } = await withWebhook(422)
    await gateway.send('acme.hub', orders(4))
    await gateway.expectPeer('acme.hook', { parked: 4 })
    const { page, press, shows, comesToShow, textOf } = await consoleAt(gateway.url)

    await press('Redrive all 4')
    await comesToShow('#report', 'Redrove 4 envelopes for acme.hook. Since then it has taken none. It has 4 parked.')
    hook.status = 200
    await press('List all 4', 'link')
    await press('Redrive')
    await comesToShow(
      '#report',
      'Redrove 1 envelope for acme.hook. Since then it has taken 1, counting any new ones. It has 3 parked.',
    )

    await press('Discard…')
    expect(await textOf('dialog')).toMatch(/^Discard order-\d for acme.hook\? This cannot be undone/)
    expect(await violationsOn(page)).toEqual([])
    await press('Discard')
    await shows('#report', 'Discarded 1 envelope for acme.hook.')
    await press('← Overview', 'link')
    for (const key of ['Enter', 'Escape']) {
      await press('Discard all 2…')
      await page.keyboard.press(key)
    }
    await comesToShow('#health', '2 envelopes parked')
    expect(await gateway.peer('acme.hook')).toMatchObject({ parked: 2, discarded: 1, delivered: 1 })
    await press('Discard all 2…')
    await press('Discard')
    await shows('#report', 'Discarded 2 envelopes for acme.hook.')
    await shows('#health', 'No trouble seen.')

    hook.status = 503
    await gateway.send('acme.hub', [named('stranded')])
    await gateway.change((config) => config.routes.pop() && delete config.peers['acme.hook'])
    await comesToShow('#health', 'acme.hook is no longer a peer')
    expect(await page.locator('#view button').allInnerTexts()).toEqual(['Discard…'])
    await press('Discard…')
    await press('Discard')
    await shows('body', /^(?!.*no longer a peer).*Discarded 1 envelope/)
  })

  test('Discard takes none that were parked while it asked', async () => {
    const { gateway } = await withWebhook(422, { shards: 2 })
    const park = async (count, from) => {
      await gateway.send(
        'acme.hub',
        range(count, from).map((n) => named(`order-${n}`, { topic: 'abcd'[n % 4] })),
      )
      await gateway.expectPeer('acme.hook', { parked: from + count })
    }
    await park(4, 0)
    const { page, press, shows } = await consoleAt(gateway.url)
    await press('Discard all 4…')
    await park(5, 4)
    await press('Discard')
    await shows('#report', 'Discarded 4 envelopes for acme.hook.')
    await press('List all 5', 'link')
    await shows('#view', '5 of 5')
    expect((await page.locator('td:first-child').allInnerTexts()).sort()).toEqual(range(5, 4).map((n) => `order-${n}`))
  })

  test('a double click is one press, and a press that gets no answer says so', async () => {
    const { gateway, hook } = await withWebhook(422)
    await gateway.send('acme.hub', orders(3))
    await gateway.expectPeer('acme.hook', { parked: 3 })
    hook.status = 200
    const { page, press, shows } = await consoleAt(gateway.url)
    await press('List all 3', 'link')
    await press('Redrive')
    await shows('#view', '2 of 2')
    // By now the next row's button is under the pointer.
    await page.mouse.down({ clickCount: 2 })
    await page.mouse.up({ clickCount: 2 })
    await press('Discard…')
    await page.getByRole('button', { name: 'Discard', exact: true }).dispatchEvent('click', { detail: 2 })
    await press('Cancel')
    await gateway.expectPeer('acme.hook', { parked: 2, delivered: 1, discarded: 0 })

    await page.clock.install()
    await page.route(/redrive/, () => undefined)
    await press('Redrive')
    await press('Redrive')
    await shows('#report', 'the gateway has not yet answered your previous action')
    await page.clock.fastForward(21_000)
    await shows('#report', 'It is not known whether the redrive was done.')
  })

  test('Back returns to the place that was left, and a context menu holds up no refresh', async () => {
    const gateway = await single()
    await gateway.send('acme.hub', orders(25))
    const { page, refresh, shows } = await consoleAt(gateway.url)
    const link = page.getByRole('link', { name: 'Trace order-0' })
    const scrolled = () => page.evaluate(() => scrollY)
    await link.scrollIntoViewIfNeeded()
    const place = await scrolled()
    await link.click()
    await shows('#view', 'Trace of order-0')
    await page.goBack()
    await eventually(async () => expect([place > 0, await scrolled()]).toEqual([true, place]))
    await page.goForward()
    await shows('#view', 'Trace of order-0')

    // A menu swallows the button's release. With timers stopped, a refresh that waited for that would never come.
    await page.clock.pauseAt(Date.now() + 1000)
    await page.mouse.down({ button: 'right' })
    await refresh()
    await shows('#summary', DATED)
  })

  test('a refresh disturbs neither focus, nor a selection, nor a click', async () => {
    const { gateway } = await withWebhook(422, {
      peers: hub('acme.away', 'DE'),
      routes: [route('acme.hub', 'acme.away')],
    })
    let sent = 0
    const { page, refresh, shows, comesToShow, textOf } = await consoleAt(gateway.url)
    const flow = async (count) => {
      await gateway.send('acme.hub', orders(count, sent))
      sent += count
      await gateway.expectPeer('acme.hook', { parked: sent })
      await refresh()
      expect(await textOf('article')).toContain(`Redrive all ${sent}`)
    }
    await flow(2)

    await page.getByRole('link', { name: 'List all 2' }).focus()
    await page.keyboard.press('Tab')
    const focused = await page.evaluateHandle(() => document.activeElement)
    await flow(1)
    expect(await focused.evaluate((node) => node === document.activeElement && node.textContent)).toBe('Redrive all 3')

    await page.locator('[data-key=decisions] .name', { hasText: 'order-2' }).last().click({ clickCount: 3 })
    await flow(30)
    expect((await page.evaluate(() => String(getSelection()))).trim()).toBe('order-2')
    expect(await page.locator('[data-pauses=now]').count()).toBe(1)
    await page.locator('#health').click()
    await comesToShow('[data-key=decisions]', /^(?!.*order-2 )/)

    // A card that comes in above a pressed button would move it from under the pointer.
    await page.getByRole('button', { name: 'Redrive all 33' }).hover()
    await page.mouse.down()
    await gateway.socket('acme.away').then(({ ws }) => ws.close())
    await gateway.expectPeer('acme.away', { state: 'down' })
    const answered = page.waitForResponse(/overview/)
    await page.evaluate(() => document.dispatchEvent(new Event('visibilitychange')))
    await (await answered).finished()
    await page.evaluate(() => new Promise(requestAnimationFrame))
    await page.mouse.up()
    await shows('article', /^acme.away is down/)
    await shows('#report', 'Redrove 33 envelopes')
  })

  test('repeated refusals are one line, and a search that fails shows nothing of the last', async () => {
    const gateway = await single()
    for (const _ of range(25)) await gateway.post('acme.hub', named('stubborn', { residency: 'US' }))
    const { page, enter, shows, textOf } = await consoleAt(gateway.url)
    await enter('#message', ' stubborn ')
    await shows(
      '.steps',
      withDate('^DATE refused from acme.hub: It would have been outside.* At least 20 times since DATE'),
    )
    expect(await page.locator('.steps > li').count()).toBe(1)

    await enter('#message', 'nobody')
    await shows('#view', /^← Overview Trace of nobody No envelope with this id is on record/)
    await page.goBack()
    await shows('#view', 'At least 20 times')
    await gateway.stop()
    await enter('#message', 'other')
    await shows('#stale', 'The gateway does not answer.')
    expect(await textOf('#view')).toBe('')
  })

  test('it says where the token is and what is wrong with one, and keeps it for the tab until sign-out', async () => {
    const { gateway } = await withWebhook(422)
    const { page, enter, press, shows, textOf } = await consoleAt(gateway.url, { token: '', path: '/console/' })
    expect(await textOf('#sign-in')).toMatch(/secrets\/admin.token, or secrets\/readonly.token/)
    for (const [token, said] of [
      [`“${ADMIN_TOKEN}”`, 'Character 1 is a curly quote (U+201C)'],
      [`${ADMIN_TOKEN}\u200b`, 'Character 16 is invisible (U+200B)'],
      [`"${ADMIN_TOKEN}"`, 'has quotes around it'],
      [tokenOf('acme.hub'), "a peer's token"],
      ['wrong', 'That is not the admin token'],
    ])
      await enter('#token', token).then(() => shows('#token-error', said))
    expect(await page.content()).not.toContain('acme.')
    expect(await violationsOn(page)).toEqual([])

    await enter('#token', ` ${ADMIN_TOKEN} `)
    await shows('h1', 'acme.gateway in EU')
    await page.reload()
    await shows('#view', 'acme.reader')
    await press('Sign out')
    expect(await page.content()).not.toContain('acme.')
    await page.reload()
    expect(await page.evaluate(() => [sessionStorage.length, localStorage.length, document.cookie])).toEqual([0, 0, ''])

    writeFileSync(gateway.folder.readOnlyTokenFile, 'to-watch')
    await reload(gateway)
    await gateway.send('acme.hub', orders(1))
    await gateway.expectPeer('acme.hook', { parked: 1 })
    await enter('#token', 'to-watch')
    await shows('#who', 'Signed in as readonly.token viewer, read-only')
    for (const [link, title] of [[], ['List it', 'Parked for'], ['Trace order-0', 'Trace of']]) {
      if (link) await press(link, 'link').then(() => shows('#view h2', title))
      expect(await textOf('#view')).toContain('To redrive or discard, sign in with the role operator.')
      expect(await page.locator('#view button').count()).toBe(0)
    }
    for (const action of ['redrive', 'discard']) {
      const { status } = await gateway.call({ token: 'to-watch' }, `/console/${action}?peer=acme.hook`, {
        method: 'POST',
      })
      expect(status).toBe(403)
    }

    writeFileSync(gateway.folder.readOnlyTokenFile, 'another')
    await reload(gateway)
    await shows('#token-error', 'no longer accepted')
    expect(await page.content()).not.toContain('acme.')
  })

  test("behind a login's proxy it needs no token and names who acts, and another site cannot act for that person", async () => {
    const login = await loginProvider()
    const settings = { operator_login: login.settings, operators: operators({ bob: 'auditor' }) }
    const { gateway } = await withWebhook(422, settings)
    await gateway.send('acme.hub', orders(2))
    await gateway.expectPeer('acme.hook', { parked: 2 })
    const answers = []
    const proxy = await loginProxy(gateway, answers)
    const signIn = async (person) => `/sign-in/${(await login.signIn(person)).token}`
    const { page, press, shows, textOf } = await consoleAt(proxy, { token: '', path: await signIn('alice') })
    await shows('#who', 'Signed in as alice@acme.example operator')
    expect(await page.locator('#sign-out').isVisible()).toBe(false)

    // Another port is the same site, so the browser sends the proxy's cookie.
    const forged = `<img src="${proxy}/admin/ledger"><script>
      for (const path of ['admin', 'console'])
        fetch('${proxy}/' + path + '/discard?peer=acme.hook', { method: 'POST', mode: 'no-cors', credentials: 'include' })
      </script>`
    const other = await page.context().newPage()
    await other.goto(await mockServer((_, __, response) => response.setHeader('content-type', 'text/html').end(forged)))
    const refused = ['403 /admin/discard?peer=acme.hook', '403 /admin/ledger', '403 /console/discard?peer=acme.hook']
    await eventually(() => expect(answers.filter((each) => /discard|ledger/.test(each)).sort()).toEqual(refused))
    await other.close()

    await press('Discard all 2…')
    await press('Discard')
    await shows('#view', 'discarded for acme.hook by alice@acme.example (login)')
    await page.context().clearCookies()
    await shows('#stale', 'A proxy in front of the gateway wants you to sign in. Reload the page.')
    await page.goto(proxy + (await signIn('gustav')))
    await shows('#token-error', 'gives no role on this gateway')

    const direct = await consoleAt(gateway.url, { token: '' })
    await direct.shows('#sign-in', /a JWT from your login.* Token Sign in ?$/)
    await direct.enter('#token', tokenFor('bob'))
    await direct.shows('#who', 'Signed in as bob auditor, read-only')
    expect(await textOf('#who')).toBe('')
  })

  test('awkward ids stay text, and every view is legible and meets WCAG AA, on a phone and in the dark', async () => {
    const { gateway } = await withWebhook(422, { peers: hub('acme.us', 'US'), routes: [route('acme.hub', 'acme.us')] })
    const [long, reversed, markup] = ['W'.repeat(255), 'invoice\u202egnp.exe', '"><img src=x onerror=alert(1)>']
    await gateway.send('acme.hub', [named(long, { topic: 't'.repeat(255) }), named(reversed), named(markup)])
    await gateway.post('acme.hub', named('abroad', { residency: 'US' }))
    await gateway.expectPeer('acme.hook', { parked: 3 })
    const { page, press, enter, shows, textOf } = await consoleAt(gateway.url)

    async function expectLegible() {
      for (const [width, colorScheme] of [
        [390, 'dark'],
        [1280, 'light'],
      ]) {
        await page.setViewportSize({ width, height: 800 })
        await page.emulateMedia({ colorScheme })
        const measured = await page.evaluate(() => ({
          width: document.documentElement.scrollWidth,
          least: Math.min(
            ...[...document.body.querySelectorAll('*')].map((node) =>
              Number.parseFloat(getComputedStyle(node).fontSize),
            ),
          ),
          images: document.images.length,
        }))
        expect([measured.width, measured.least >= 12, measured.images]).toEqual([width, true, 0])
        expect(await violationsOn(page)).toEqual([])
      }
      expect(await page.content()).not.toContain('\u202e')
    }
    await expectLegible()
    await press('List all 3', 'link')
    await shows('#view', '3 of 3')
    expect((await page.locator('td:first-child').allInnerTexts()).sort()).toEqual([
      markup,
      long,
      'invoiceU+202Egnp.exe',
    ])
    await expectLegible()
    await page.locator('tr', { hasText: 'invoice' }).getByRole('button', { name: 'Discard…' }).click()
    expect(await textOf('#question')).toContain('invoiceU+202Egnp.exe')
    await press('Cancel')
    await enter('#message', long)
    await shows('.steps', 'withheld from acme.us: It would have been outside the region')
    await expectLegible()
    for (const id of [reversed, markup]) {
      await enter('#message', id)
      await shows('#view h3', `${id.replace('\u202e', 'U+202E')} on trades.executed`)
    }
  })

  test('every kind of character that has no shape is shown by its number', async () => {
    const gateway = await single()
    const points = ['200B', '00AD', '034F', '115F', '3164', 'FE0F', 'E0041', '00A0', '2003', '2800']
    const id = `a ${String.fromCodePoint(...points.map((point) => Number.parseInt(point, 16)))}é`
    await gateway.send('acme.hub', [named(id)])
    const { textOf } = await consoleAt(gateway.url)
    expect(await textOf('[data-key=decisions] td:first-child')).toBe(`a U+${points.join('U+')}é`)
  })

  test("it shows the hour's traffic, expiries and the room in the store", async () => {
    const gateway = await single({ limits: { store_bytes: '40 MB' } })
    await gateway.send('acme.hub', orders(3))
    await gateway.receive('acme.reader', 3)
    await gateway.send('acme.hub', [named('brief', { ttl_seconds: 1 })])
    await gateway.post('acme.hub', named('abroad', { residency: 'US' }))
    const { comesToShow, textOf } = await consoleAt(gateway.url)
    await comesToShow('.tile', /^Accepted 4 .* Delivered 3 .* Refused 1 .* Withheld 0 .* Expired 1 /)
    expect(await textOf('.tile')).toMatch(/Room in the store (39\.\d|40\.0) MB 0\.\d MB used, limit 40.0 MB/)
    expect(await textOf('#health')).toContain('1 envelope expired undelivered in the last hour.')
    expect(await textOf('[data-key=decisions]')).toContain('expired before acme.reader had confirmed it')
  })

  test("it shows who witnesses the ledger, and a partner's lost history and a witness's refusal as trouble", async () => {
    const { acme, globex } = await pair()
    await acme.send('acme.hub', orders(1))
    await acme.expectPeer(globex.id, { delivered: 1 })
    const putBack = await copyStore(globex)
    await globex.resume()
    await acme.send('acme.hub', orders(2, 1))
    await acme.expectPeer(globex.id, { delivered: 3 })
    await witnessed(acme, globex)
    await witnessed(globex, acme, acme)
    const { page, comesToShow } = await consoleAt(acme.url)
    await comesToShow('[data-key=Witnesses] tbody', /globex.gateway current \d+ s ago 0/)

    await globex.stop()
    await putBack()
    await globex.resume()
    await acme.send('acme.hub', orders(1, 3))
    await comesToShow(
      'article',
      /^globex.gateway has lost history .* Sent again: 2 envelopes. Could not be sent again: 0/,
    )
    expect(await violationsOn(page)).toEqual([])
    const url = await mockServer((_, __, response) => response.writeHead(422).end())
    const witnesses = [{ url, key: verifierKeyOf('w1', 'cosignature', party('any', 'EU')) }]
    await globex.change((config) => Object.assign(config, { witnesses }))
    const theirs = await consoleAt(globex.url)
    await theirs.comesToShow('article', /^w1 refuses to witness our ledger .* stampgate restore --record/)
  })

  test('it shows calls in flight, answered and failed, and offers no redrive of one', async () => {
    const held = []
    const service = await echoService((_request, _body, response) => held.push(response))
    const { acme, ask } = await callers(serviceAt(service.url))
    const { page, comesToShow, shows, textOf } = await consoleAt(acme.url)
    const asked = ask('prices')
    await comesToShow('.tile', 'Calls in flight 1')
    await eventually(() => held[0].end('fine'))
    await asked
    await comesToShow('[data-key=decisions]', /accepted the reply to .* accepted a call from acme.hub/)

    const failing = ask('prices')
    await eventually(() => held[1].destroy())
    await failing
    await comesToShow('[data-key=decisions]', 'call failed The call failed at globex.gateway. It is not known whether')
    expect(await textOf('#health')).not.toContain('parked')
    await page.locator('[data-key=decisions] tr', { hasText: 'call failed' }).getByRole('link').click()
    await shows('#view', withDate('Call The call failed at globex.gateway.* Its deadline: DATE'))
    expect(await page.locator('#view button').count()).toBe(0)
  })
})

describe.skipIf(isOnPostgres)("the console's line of health", () => {
  const comesToSay = (gateway, wanted) =>
    eventually(async () => {
      const { body } = await gateway.call({ token: ADMIN_TOKEN }, '/console/overview')
      expect(/id="health">(.*)/.exec(body)[1]).toMatch(wanted)
    })
  const large = () => unsigned('x'.repeat(100_000))

  test('names a sender that nears its share of the store, and one that is turned away', async () => {
    const gateway = await single({ limits: { peer_bytes: '2 MB' } })
    await gateway.socket('acme.reader')
    await gateway.send('acme.hub', range(14).map(large))
    await comesToSay(gateway, /warn">acme.hub has nearly used its share of the store/)
    await gateway.send('acme.hub', [large()])
    expect((await gateway.post('acme.hub', large())).body.code).toBe('peer-store-full')
    await comesToSay(gateway, /bad">acme.hub has used up its share of the store/)
  })

  test.each(['push', 'pull'])('names a partner whose file does not fit in its share, over %s', async (link) => {
    const { acme, globex } = await pair({ link, globex: { limits: { peer_bytes: '20KiB' } } })
    await publishParts(acme, smallFile(6 * PART))
    await comesToSay(globex, /bad">acme.gateway has no room for a file in its share of the store/)
    await comesToSay(acme, /bad">globex.gateway is down/)
    await globex.change(({ limits }) => (limits.peer_bytes = '40KiB'))
    await acme.expectPeer(globex.id, { delivered: 1 })
    expect((await globex.call({ token: ADMIN_TOKEN }, '/console/overview')).body).not.toContain('its share')
  })

  test('names a hub whose stream outgrew its share, for an hour', async () => {
    const gateway = await single({ limits: { peer_bytes: '2MiB' } })
    await putFile(gateway, new Blob([bytesOf(2 * MiB + 1)]).stream())
    await gateway.expectPeer('acme.hub', { stored_bytes: 0 })
    await comesToSay(gateway, /bad">acme.hub has no room for a file/)
    if (inject('runtime') !== 'node') return
    gateway.clock.pass(3_600_000)
    await comesToSay(gateway, /No trouble seen/)
  })

  test('shows what a queue has parked although a subscriber has taken it, and redrives it', async () => {
    const gateway = await single()
    await gateway.send('acme.hub', orders(1))
    await gateway.socket('acme.reader', '', { acks: true })
    await gateway.expectPeer('acme.reader', { delivered: 1 })
    const ui = await consoleAt(gateway.url)
    expect(await ui.textOf('#view')).not.toContain('Queues')
    const queue = queueAt(gateway)
    await queue.park(await queue.take())
    await ui.comesToShow('#health', 'Queue orders of acme.reader has 1 envelope parked.')
    expect(await ui.textOf('[data-key="Queues"] tbody')).toMatch(/orders of acme.reader .* ago 0 0 1/)
    expect(await ui.page.getAttribute('[data-action="discard"]', 'data-question')).toContain('(1 in queue orders)')

    expect(await ui.textOf('.cause')).toContain("Find out from the worker's log")

    await ui.press('List it', 'link')
    await ui.shows('#view', /Parked for queue orders of acme.reader.* order-0 trades.executed/)
    await ui.press('Trace order-0', 'link')
    await ui.shows('.steps', /delivered to acme.reader.* parked for queue orders of acme.reader, 1 attempt: One of/)
    await ui.press('Redrive')
    await ui.shows('#since', 'It has 1 envelope (1 in queue orders) queued.')
    await queue.ack(await queue.take())
    await ui.comesToShow('#health', 'No trouble seen.')
  })

  test('names one shard that is nearly full while the others are empty', async () => {
    const gateway = await single({ shards: 4, limits: { peer_bytes: '1 GB' } })
    await gateway.socket('acme.reader', '', { acks: true })
    const empty = (await gateway.admin('status')).store_bytes / 4
    await gateway.send('acme.hub', range(30).map(large))
    const fullest = (await gateway.admin('status')).store_bytes - 3 * empty
    await gateway.change(({ limits }) => Object.assign(limits, { store_bytes: Math.round(fullest * 1.08) }))
    await comesToSay(gateway, /Shard \d of the store has 0.\d\sMB left/)
  })

  test('names a backlog for a peer that has never come, and a run of refusals', async () => {
    const gateway = await single()
    const refuse = (count) =>
      gateway.post(
        'acme.hub',
        range(count).map(() => unsigned('', { residency: 'US' })),
      )
    await refuse(15)
    await comesToSay(gateway, /No trouble seen.* 15 refused in the last hour/)
    await refuse(31)
    await gateway.send('acme.hub', orders(1))
    await comesToSay(gateway, /refused 46 envelopes.*acme.reader is not taking its backlog/)
  })

  test.runIf(isInProcess)("names a partner's clock that is off, and a backlog once it is old", async () => {
    const { acme, globex } = await unstartedPair()
    globex.clock.step(2 * MINUTE)
    await globex.start().then(() => acme.start())
    await acme.send('acme.hub', orders(1))
    await comesToSay(acme, 'globex.gateway has a clock that differs from ours')

    await globex.socket('globex.hub')
    await globex.expectPeer('globex.hub', { backlog: 1, state: 'up' })
    await acme.stop()
    await comesToSay(globex, /^(?!.*backlog)/)
    globex.clock.step(16 * MINUTE)
    await comesToSay(globex, 'globex.hub is not taking its backlog')
  })

  test('names a public witness that does not answer', async () => {
    const url = await mockServer((_request, _body, response) => response.writeHead(502).end())
    const key = Buffer.from([4, ...Buffer.from(gatewayParty('notary', 'EU').card.keys[0].public_key, 'base64')])
    const id = createHash('sha256').update('notary.example\n').update(key).digest('hex').slice(0, 8)
    const gateway = await single({ witnesses: [{ url, key: `notary.example+${id}+${key.toString('base64')}` }] })
    await gateway.admin('checkpoints')
    await comesToSay(gateway, 'notary.example is failing as a witness')
  })

  test.runIf(isInProcess)('is not well while the ledger cannot be read', async () => {
    const gateway = await single()
    const reading = vi.spyOn(Shard.prototype, 'activity').mockRejectedValue(new Refusal('internal', 'Unreadable.'))
    onTestFinished(() => reading.mockRestore())
    await comesToSay(gateway, 'The gateway has a problem: internal')
  })
})

describe.runIf(CHROMIUM && isOnPostgres)('the console on PostgreSQL', () => {
  test('shows the replicas, one that is not ready, and a database that is away', async () => {
    const first = await single()
    const second = await replicaOf(first)
    const database = new URL(first.store)
    const proxy = await proxyTo(Number(database.port))
    second.store = Object.assign(database, { port: new URL(proxy.url).port }).href
    await second.start()
    const { page, comesToShow, shows } = await consoleAt(second.url)
    await comesToShow('[data-key=Replicas] tbody', /^(?=.*runs the links)(?=.*gave this answer)(.* ready){2}/)
    await first.change((config) => config.routes.pop())
    await comesToShow('#health', /Replica \S+ is not ready/)
    expect(await violationsOn(page)).toEqual([])

    proxy.passes = (_direction, _chunk, cut) => !cut()
    await shows('#health', 'The gateway has a problem: store-unavailable')
    await shows('[data-key=decisions]', 'The store cannot be read now.')
    proxy.passes = () => true
  })
})
