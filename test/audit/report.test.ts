import { describe, expect, test } from 'vitest'
import { sha256 } from '#primitives'
import { fingerprint } from '../../src/chain/fingerprint.js'
import { audit, textOf } from '../support/audit.js'
import { CHROMIUM, openPage, violationsOn } from '../support/browser.js'
import { EVIDENCE, sectionOf } from './reports.js'

/** A phone, and A4 inside its margins. */
const SIZES = [
  [390, 'screen'],
  [670, 'print'],
]

test('the report has every open point that its answers refer to', async () => {
  const report = (await audit(...EVIDENCE.manyDoubts())).report()
  expect(report).toContain('<a href="#open">And 2 more</a>')
  expect(sectionOf(report, 'open')).toMatch(/(Ask partner-\d\.gateway for its export.*){4}Messages still wait at acme/)
})

describe.skipIf(!CHROMIUM)('the report, in a browser', () => {
  test('says first what a reader must know, and names what went wrong', async () => {
    const { page, requests } = await openPage()
    const read = async (evidence) => {
      await page.setContent((await audit(...evidence)).report())
      return page.locator('body').innerText()
    }
    const altered = await read(EVIDENCE.altered())
    expect(altered).toMatch(/The evidence was altered.*Line 12 of file-1 is not what its gateway signed/s)
    const cardMissing = await read(EVIDENCE.cardMissing())
    expect(cardMissing).toMatch(
      /Some signatures cannot be checked.*public keys of globex\.gateway.*globex\.gateway, which has no card/s,
    )
    expect(altered + cardMissing).not.toMatch(/Did data stay|\byes\b|records of \S+ are missing/i)

    const lost = await read(EVIDENCE.waitingAndLost())
    expect(lost).toMatch(
      /No\. Of 212 messages: 2 lost, 210 still waiting.*What was lost.*still waiting.*210.*m-211.*m-212/s,
    )
    expect(lost).not.toContain('m-1')
    expect(await read(EVIDENCE.withheld())).toMatch(
      /withheld it from acme\.us\s+4\s.*(m-\d\s+trades\.executed\s+2026-03-01 01:00:0\d UTC\s+acme\.gateway withheld it from acme\.us[^\n]*\s*){4}/s,
    )
    expect(await read(EVIDENCE.parkedByTerms())).toMatch(
      /arrive\?\s+Not yet\. Of 3 messages.*held back by acme\.gateway because/s,
    )

    const [parties, ...files] = EVIDENCE.twoHops()
    const twoHops = await read([parties, ...files])
    expect(twoHops).toMatch(
      /Yes to all three questions.*Of 65 messages: 65 arrived.*Who spoke for whom.*acme\.gateway\s+acme\.hub/s,
    )
    expect(twoHops).not.toContain('stopped')
    for (const relied of [sha256(textOf(files[0])), fingerprint([parties[1].card]), parties[1].signer.keyId])
      expect(twoHops).toContain(relied)

    expect(await read(EVIDENCE.sentAbroad())).toMatch(/The audit failed: 1 finding.*No\. 1 message left.*<img src=x>/s)
    expect([await page.locator('img').count(), requests]).toEqual([0, []])
  })

  test('counts every flow of 30 peers, and fits a phone and a page', async () => {
    const { page } = await openPage()
    await page.setContent((await audit(...EVIDENCE.manyPeers())).report())
    expect(await page.locator('.flow', { hasText: 'subsidiary' }).count()).toBe(30)
    for (const [width, media] of SIZES) {
      await page.setViewportSize({ width, height: 800 })
      await page.emulateMedia({ media })
      const overflows = (all) =>
        all.filter((each) => each.clientWidth > 0 && each.scrollWidth > each.clientWidth + 1).length
      expect(await page.locator('html, body, body *').evaluateAll(overflows)).toBe(0)
    }
  })

  test('has its answers and what to do on the first screen and the first page, and passes axe', async () => {
    const { page } = await openPage()
    for (const name of ['expiredAndDiscarded', 'unconfirmedErasure', 'manyDoubts']) {
      await page.setContent((await audit(...EVIDENCE[name]())).report())
      for (const [width, height, media] of [
        [1280, 720, 'screen'],
        [670, 1000, 'print'],
      ]) {
        await page.setViewportSize({ width, height })
        await page.emulateMedia({ media })
        const box = await page.locator('header').boundingBox()
        expect(box.y + box.height, name).toBeLessThan(height)
      }
    }
    expect(await violationsOn(page)).toEqual([])
  })

  test('breaks no name or date of a witness across lines', async () => {
    const { page } = await openPage()
    await page.setContent((await audit(...EVIDENCE.witnessed())).report())
    expect(await page.locator('body').innerText()).toMatch(/umbrella\.gateway does not count, .* its key is revoked/)
    const cells = page.locator('table', { hasText: 'First signed' }).locator('td > div')
    const wrapped = (all) =>
      all.flatMap((cell) =>
        [...cell.childNodes].flatMap((text) => {
          const range = new Range()
          range.selectNodeContents(text)
          return range.getClientRects().length > 1 ? text.textContent : []
        }),
      )
    for (const [width, media] of SIZES) {
      await page.setViewportSize({ width, height: 800 })
      await page.emulateMedia({ media })
      expect([await cells.count(), await cells.evaluateAll(wrapped)]).toEqual([12, []])
    }
  })
})
