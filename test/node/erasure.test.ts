import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { eventually, range, seeded } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { stamped, textOf, unsigned } from '../support/parties.js'

const base64 = (text) => Buffer.from(text).toString('base64')

function found({ folder }, needles) {
  const files = readdirSync(folder.dataDir).map((file) => readFileSync(join(folder.dataDir, file)))
  return needles.filter((needle) => files.some((bytes) => bytes.includes(needle)))
}

test('no byte of expired content is left in data/, among thousands of mixed sizes and ttls', async () => {
  const gateway = await single()
  const random = seeded(3)
  const make = (mark, ttl_seconds) =>
    // Twelve bytes are sixteen in base64, so any piece of the payload shows the mark.
    ({
      ...unsigned(mark.repeat(1 + Math.floor(random() ** 5 * 2500)), {
        ttl_seconds,
        meta: { correlation_id: `meta-${mark}` },
      }),
      salt: base64(`${mark}salt`),
    })
  const isKept = range(6000).map(() => random() < 0.3)
  for (let from = 0; from < isKept.length; from += 200)
    await gateway.send(
      'acme.hub',
      isKept
        .slice(from, from + 200)
        .map((kept) => (kept ? make('KEPT-CONTENT', 3600) : make('DOOMED-BYTES', 2 + Math.floor(random() * 4)))),
    )
  const refused = stamped(make('REFUSED-TEXT', 3600), gateway.self, gateway.self)
  expect((await gateway.post('acme.hub', refused)).status).toBe(403)

  const kept = isKept.filter(Boolean).length
  await gateway.expectPeer('acme.reader', { backlog: kept, expired_undelivered: 6000 - kept })
  const needles = ['DOOMED-BYTES', 'REFUSED-TEXT', 'KEPT-CONTENT'].flatMap((mark) => [mark, base64(mark)])
  await eventually(() => expect(found(gateway, needles)).toEqual(needles.slice(-2)))

  expect(
    (await gateway.receive('acme.reader', kept)).filter((envelope) => !textOf(envelope).startsWith('KEPT')),
  ).toEqual([])
  expect((await audit([gateway.self], await ledgerOf(gateway))).faults).toEqual([])
  expect(JSON.stringify(gateway.logs)).not.toMatch(new RegExp([...needles, 'token-of'].join('|')))
})
