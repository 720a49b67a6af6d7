// Files with a real proxy in the way, with processes that are killed, and with a broker.
import { describe, expect, test } from 'vitest'
import { eventually, stampgate } from '../support/environment.js'
import { bytesOf, fetchPayload, hashOf, MiB, publishParts, putFile, smallFile, storedParts } from '../support/files.js'
import { single, unstartedPair } from '../support/gateway.js'
import { broker, NATS_SERVER } from '../support/nats.js'
import { exampleNginxTo, NGINX } from '../support/nginx.js'
import { hub } from '../support/parties.js'
import { auditClean } from '../support/scenario.js'

describe.skipIf(!NGINX)('behind the nginx example', () => {
  test.each([
    ['push', 'globex'],
    ['pull', 'acme'],
  ])('a file crosses a %s link, though %s is killed on the way', async (link, victim) => {
    const gateways = await unstartedPair({ link, runtimes: ['process', 'process'] })
    const { acme, globex } = gateways
    const [near, far, setting] = link === 'push' ? [acme, globex, 'push_to'] : [globex, acme, 'pull_from']
    const nginx = await exampleNginxTo(far.port)
    Object.assign(near.config.peers[far.id], { [setting]: nginx.url, tls: { ca: nginx.ca } })
    const bytes = bytesOf(40 * MiB)
    const { digest } = (await putFile(await acme.start(), bytes)).result
    await globex.start()
    await eventually(() => expect(storedParts(globex).length).toBeGreaterThan(2), 30_000, 5)
    await gateways[victim].stop('SIGKILL')
    await gateways[victim].resume()
    await acme.expectPeer(globex.id, { delivered: 1, parked: 0 })
    expect(hashOf((await fetchPayload(globex, 'globex.hub', digest)).bytes)).toBe(hashOf(bytes))
    await auditClean(acme, globex)
  })
})

test.skipIf(!NATS_SERVER)('a broker gets no file, and the status says why', async () => {
  const nats = { kind: 'meridian', servers: [(await broker()).url] }
  const gateway = await single({ peers: hub('acme.reader', 'DE', { nats, token_sha256: undefined }) })
  await publishParts(gateway, smallFile())
  await gateway.expectPeer('acme.reader', { delivered: 0, parked_by_code: { 'feature-unsupported': 1 } })
  expect((await stampgate(gateway.folder.dir, 'status')).stdout).toContain('It is a file, and the recipient cannot')
})
