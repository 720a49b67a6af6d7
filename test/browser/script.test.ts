import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { patch } from '../../src/console/browser/patch.js'
import { CHROMIUM, openPage } from '../support/browser.js'
import { dice, ROOT, range } from '../support/environment.js'

test("each of the console's browser files is one function, since nothing around it would be sent", () => {
  const folder = join(ROOT, 'src/console/browser')
  for (const file of readdirSync(folder)) {
    const lines = readFileSync(join(folder, file), 'utf8').split('\n')
    const code = lines.filter((line) => /^\w/.test(line) && !/^(import type|interface) /.test(line))
    expect(code, file).toEqual([expect.stringMatching(/^export function /)])
  }
})

describe.skipIf(!CHROMIUM)('patching a view', () => {
  test('gives the fresh markup, and keeps focus and selection wherever their row has gone', async () => {
    const { below, some } = dice(17)
    const row = (key) =>
      `<p data-key="${key}"${below(2) ? ` class="c${below(3)}"` : ''}>${below(2) ? 'text' : ''}<b>id-${key}</b>${below(2) ? `<i>${below(9)}</i>` : ''}<button>${below(9)}</button></p>`
    // Row 0 has the focus and row 1 the selection. They keep their order, as one would have to move otherwise.
    const versions = range(200).map(() => {
      const keys = [0, 1]
      for (const key of some(range(8, 2), 0.7)) keys.splice(below(keys.length + 1), 0, key)
      return keys.map(row).join('')
    })
    const { page } = await openPage()
    await page.addScriptTag({ content: `window.patch = ${patch}` })
    const states = await page.evaluate((versions) => {
      const live = document.body.appendChild(Object.assign(document.createElement('div'), { innerHTML: versions[0] }))
      const button = live.querySelector('[data-key="0"] button')
      button.focus()
      getSelection().selectAllChildren(live.querySelector('[data-key="1"] b'))
      return versions.map((innerHTML) => {
        window.patch(live, Object.assign(document.createElement('div'), { innerHTML }))
        return [live.innerHTML, document.activeElement === button, String(getSelection())]
      })
    }, versions)
    expect(states).toEqual(versions.map((markup) => [markup, true, 'id-1']))
  })
})
