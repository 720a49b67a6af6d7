import { expect, test } from 'vitest'
import { CHROMIUM, openPage } from '../support/browser.js'
import { eventually, mockServer } from '../support/environment.js'
import { ADMIN_TOKEN, route, single } from '../support/gateway.js'
import { hub, unsigned } from '../support/parties.js'

test.skipIf(!CHROMIUM)('the console shows links, decisions and a trail, redrives, and keeps text as text', async () => {
  let status = 422
  const webhook = await mockServer((_request, _body, response) => response.writeHead(status).end())
  const gateway = await single({
    peers: { ...hub('acme.hook', 'FR', { webhook }), ...hub('acme.us', 'US') },
    routes: [route('acme.hub', 'acme.hook'), route('acme.hub', 'acme.us')],
  })
  const { page, requests, errors } = await openPage()
  const shows = (selector, text) =>
    eventually(async () => expect(await page.locator(selector).textContent()).toContain(text))
  const enter = (selector, text) => page.fill(selector, text).then(() => page.press(selector, 'Enter'))
  await page.goto(`${gateway.url}/console`)
  await enter('#token', 'wrong')
  await shows('#notice', 'not the admin token')
  expect(await page.content()).not.toContain('acme.')
  await enter('#token', ADMIN_TOKEN)
  await shows('svg', 'acme.usUS')

  const message_id = '<img src=x onerror=alert(1)>'
  await gateway.send('acme.hub', [unsigned('SECRET-PAYLOAD', { meta: { message_id } })])
  await shows('#overview', 'from acme.us: It would have been outside the region')
  await enter('#message', message_id)
  await shows('#traces', 'acme.gateway in EU → acme.hook in FR')
  await shows('#traces h2', message_id)
  await shows('#overview', 'webhook-refused')

  status = 200
  await page.getByRole('button', { name: 'Redrive', exact: true }).click()
  await gateway.expectPeer('acme.hook', { parked: 0, delivered: 1 })
  expect(await page.content()).not.toMatch(/SECRET-PAYLOAD|U0VDUkVU/)
  expect([
    await page.locator('img').count(),
    errors,
    requests.filter((url) => !url.startsWith(gateway.url) || url.includes(ADMIN_TOKEN)),
  ]).toEqual([0, [], []])
})
