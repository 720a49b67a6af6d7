import { buildSync } from 'esbuild'
import { expect, test } from 'vitest'
import { CHROMIUM, openPage } from '../support/browser.js'
import { mockServer, ROOT } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { tokenOf } from '../support/parties.js'
import { numbered } from '../support/scenario.js'

test.skipIf(!CHROMIUM)('a page of another origin works on a queue', async () => {
  const { page, errors } = await openPage()
  const gateway = await single()
  await gateway.send('acme.hub', numbered(3))
  const stdin = { contents: "import { Client } from 'stampgate'; window.Client = Client", resolveDir: ROOT }
  const [bundle] = buildSync({ stdin, bundle: true, platform: 'browser', write: false }).outputFiles
  await page.goto(await mockServer((_, __, response) => response.setHeader('content-type', 'text/html').end('<p>')))
  await page.addScriptTag({ content: bundle.text })
  const settings = { url: gateway.url, gateway: gateway.id, cards: [gateway.self.card], token: tokenOf('acme.reader') }
  const texts = await page.evaluate(async (settings) => {
    const handled = []
    const handler = ({ payload }) => handled.push(new TextDecoder().decode(payload))
    await new window.Client(settings).work('billing', handler, { count: 3 }).closed
    return handled
  }, settings)
  expect([texts, errors]).toEqual([['0', '1', '2'], []])
  expect(await gateway.peer('acme.reader')).toMatchObject({ delivered: 3 })
})
