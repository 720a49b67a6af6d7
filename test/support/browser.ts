import { chromium } from 'playwright-core'
import { onTestFinished } from 'vitest'
import { program } from './environment.js'

export const CHROMIUM = process.env.CHROMIUM ?? program('chromium')

/** A page, with the URLs that it has asked for and the errors that it has raised. */
export async function openPage() {
  const browser = await chromium.launch({ executablePath: CHROMIUM, args: ['--disable-gpu', '--disable-quic'] })
  onTestFinished(() => browser.close())
  const page = await browser.newPage()
  const [requests, errors] = [[], []]
  page.on('request', (request) => requests.push(request.url()))
  page.on('pageerror', (error) => errors.push(error.message))
  return { page, requests, errors }
}
