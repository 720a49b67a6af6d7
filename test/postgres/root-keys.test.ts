import { cpSync, readdirSync } from 'node:fs'
import { expect, test } from 'vitest'
import { signJwt } from '../../src/chain/jwt.js'
import { ledgerOf } from '../support/audit.js'
import { eventually } from '../support/environment.js'
import { chain, organisation, startAll } from '../support/federation.js'
import { TestGateway } from '../support/gateway.js'
import { readiness } from '../support/replicas.js'
import { loseStore } from '../support/witnessing.js'

test("what one replica takes is in force at the other, is recorded once, and changes neither's folder", async () => {
  const [acme, globex] = await chain([await organisation('acme'), await organisation('globex')])
  const replica = await TestGateway.make(globex.self)
  cpSync(globex.folder.dir, replica.folder.dir, { recursive: true })
  replica.folder = new replica.folder.constructor(replica.folder.dir, { listen: `127.0.0.1:${replica.port}` })
  const files = readdirSync(globex.folder.keysDir)
  await startAll([acme, globex])
  await replica.resume()
  const signer = () => acme.folder.setup().signer(Date.now())
  const statusFor = async (key) => (await replica.post({ token: signJwt(key, globex.id) }, [])).status
  const stolen = signer()
  expect(await statusFor(stolen)).toBe(200)

  await acme.run('key', 'revoke', stolen.keyId)
  await eventually(async () => expect([await statusFor(stolen), await statusFor(signer())]).toEqual([401, 200]))
  expect([await readiness(globex), await readiness(replica)]).toEqual(['ready', 'ready'])
  const taken = (await ledgerOf(globex)).flatMap(({ document }) => (document?.id === acme.id ? document.version : []))
  expect(taken).toEqual([1, 2])
  for (const { folder } of [globex, replica]) expect(readdirSync(folder.keysDir)).toEqual(files)
  expect(await globex.run('key', 'list')).toContain(signer().keyId)
})

test("a database that has lost a partner's revocation does not bring the stolen key back", async () => {
  const [acme, globex] = await chain([await organisation('acme'), await organisation('globex')])
  await startAll([acme, globex])
  const stolen = acme.folder.setup().signer(Date.now())
  await globex.holds(acme.id, 1)
  await acme.run('key', 'revoke', stolen.keyId)
  await globex.holds(acme.id, 2)
  await acme.stop()

  await globex.stop()
  await loseStore(globex)
  await globex.resume()
  expect((await globex.post({ token: signJwt(stolen, globex.id) }, [])).status).toBe(401)
})
