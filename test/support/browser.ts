import { createRequire } from 'node:module'
import { chromium } from 'playwright-core'
import { afterAll, onTestFinished } from 'vitest'
import { program } from './environment.js'
import { useRealTime } from './time.js'

export const CHROMIUM = process.env.CHROMIUM ?? program('chromium')

const launch = () => chromium.launch({ executablePath: CHROMIUM, args: ['--disable-gpu', '--disable-quic'] })

async function pageIn(browser, options) {
  const page = await (await browser.newContext(options)).newPage()
  const [requests, errors] = [[], []]
  page.on('request', (request) => requests.push(request.url()))
  page.on('pageerror', (error) => errors.push(error.message))
  page.on('console', (message) => /Content Security Policy/i.test(message.text()) && errors.push(message.text()))
  return { page, requests, errors }
}

/** A page, with the URLs that it has asked for, and the errors that it has raised or its policy has caught. */
export async function openPage() {
  useRealTime()
  const browser = await launch()
  onTestFinished(() => browser.close())
  return pageIn(browser)
}

/** Returns an `openPage` whose pages share one browser, which lasts until the file's tests are over. */
export function sharedBrowser() {
  let launched: ReturnType<typeof launch> | undefined
  afterAll(async () => (await launched)?.close())
  return async (options) => {
    useRealTime()
    launched ??= launch()
    const opened = await pageIn(await launched, options)
    onTestFinished(() => opened.page.context().close())
    return opened
  }
}

/** What axe finds against WCAG 2.2 AA and its own best practices. */
export async function violationsOn(page) {
  if (!(await page.evaluate(() => 'axe' in window)))
    await page.evaluate(createRequire(import.meta.url)('axe-core').source)
  const runOnly = ['wcag2a', 'wcag2aa', 'wcag21a', 'wcag21aa', 'wcag22aa', 'best-practice']
  const { violations } = await page.evaluate((options) => axe.run(options), { runOnly, resultTypes: ['violations'] })
  return violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`)
}
