// The console in Chromium, and gateways that give it something to show.
import { expect, onTestFinished } from 'vitest'
import { sharedBrowser } from './browser.js'
import { eventually, mockServer, range } from './environment.js'
import { ADMIN_TOKEN, route, single } from './gateway.js'
import { hub, unsigned } from './parties.js'

export const DATED = /\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC/
export const withDate = (text) => new RegExp(text.replaceAll('DATE', DATED.source))
export const named = (message_id, options) => unsigned('SECRET-PAYLOAD', { meta: { message_id }, ...options })
export const orders = (count, from = 0) => range(count, from).map((index) => named(`order-${index}`))

/** Returns how to open the console, in a browser that lasts until the file's tests are over. */
export function consoleOpener() {
  const openPage = sharedBrowser()
  return (url, options) => consoleAt(openPage, url, options)
}

/** Whatever a test does, the page must raise no error, load nothing from elsewhere and show no payload. */
async function consoleAt(openPage, url, { token = ADMIN_TOKEN, path = '/console', ...options } = {}) {
  const { page, requests, errors } = await openPage(options)
  onTestFinished(async () => {
    expect(await page.content()).not.toMatch(/SECRET-PAYLOAD|U0VDUkVU/)
    expect([errors, requests.filter((each) => !each.startsWith(url) || each.includes(ADMIN_TOKEN))]).toEqual([[], []])
  })
  const textOf = async (selector) => (await page.locator(selector).allInnerTexts()).join(' ').replace(/\s+/g, ' ')
  const ui = {
    page,
    textOf,
    enter: (selector, text) => page.fill(selector, text).then(() => page.press(selector, 'Enter')),
    press: (name, role = 'button') => page.getByRole(role, { name, exact: true }).first().click(),
    shows: (selector, wanted) => eventually(async () => expect(await textOf(selector)).toMatch(wanted)),
    /** A tab that is returned to refreshes at once, which spares a test the wait. */
    async refresh() {
      const before = await page.locator('#as-of time').getAttribute('datetime')
      await page.evaluate(() => document.dispatchEvent(new Event('visibilitychange')))
      await page.locator(`#as-of time:not([datetime="${before}"])`).waitFor({ state: 'attached' })
    },
    comesToShow: (selector, wanted) =>
      eventually(async () => expect(await ui.refresh().then(() => textOf(selector))).toMatch(wanted), 30_000, 250),
  }
  await page.goto(url + path)
  if (token) await ui.enter('#token', token).then(() => ui.shows('#as-of', DATED))
  return ui
}

/** acme.hook is a hub whose webhook answers with `hook.status`. */
export async function withWebhook(status, { peers, routes = [], ...config } = {}) {
  const hook = { status }
  const webhook = await mockServer((_request, _body, response) => response.writeHead(hook.status).end())
  const gateway = await single({
    peers: { ...hub('acme.hook', 'FR', { webhook }), ...peers },
    routes: [route('acme.hub', 'acme.hook'), ...routes],
    ...config,
  })
  await gateway.socket('acme.reader', '', { acks: true })
  return { gateway, hook }
}
