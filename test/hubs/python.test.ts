import { spawnSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { execute, needed, ROOT, scratch } from '../support/environment.js'
import { partner, route, single } from '../support/gateway.js'
import { party, textOf } from '../support/parties.js'

const python = needed(
  'Python with cryptography',
  ['python3', '/usr/bin/python3'].find((name) => spawnSync(name, ['-c', 'import cryptography']).status === 0),
)

test.skipIf(!python)('the Python example signs and publishes an envelope', async () => {
  const desk = party('acme.desk', 'DE')
  const gateway = await single({ peers: partner(desk), routes: [route(desk.id, 'acme.reader')] }, [desk])
  const key = join(scratch(), 'key.pem')
  writeFileSync(key, desk.pem())
  const cards = [gateway, desk].map(({ id }) => join(gateway.folder.keysDir, `${id}.json`))
  expect(
    await execute(python, [join(ROOT, 'examples/publish.py'), gateway.url, ...cards, key, 'trades.größe', 'grüß dich']),
  ).toMatchObject({ code: 0 })
  expect((await gateway.receive('acme.reader', 1)).map(textOf)).toEqual(['grüß dich'])
})
