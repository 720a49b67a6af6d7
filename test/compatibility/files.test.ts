// Release 0.2.0 takes no files, and must not be sent the envelope of one.
import { describe, expect, test } from 'vitest'
import { stampgate } from '../support/environment.js'
import { bytesOf, fetchPayload, MiB, publishParts, smallFile } from '../support/files.js'
import { single, unstartedPair } from '../support/gateway.js'
import { hasHistory, oldRelease } from '../support/old-release.js'
import { unsigned } from '../support/parties.js'
import { THIS_RELEASE } from '../support/runtimes.js'
import { auditClean } from '../support/scenario.js'
import { draft } from '../support/sealing.js'

describe.skipIf(!hasHistory())('with 0.2.0', () => {
  test.each(['push', 'pull'])('over a %s link, a file is parked until the partner has upgraded', async (link) => {
    const { acme, globex } = await unstartedPair({ link })
    globex.release = await oldRelease()
    await Promise.all([acme.start(), globex.start()])
    const file = smallFile()
    const digest = await publishParts(acme, file)
    await acme.send('acme.hub', [unsigned()])
    await acme.expectPeer(globex.id, { delivered: 1, parked_by_code: { 'feature-unsupported': 1 } })
    expect((await stampgate(acme.folder.dir, 'status')).stdout).toContain('upgrade to 0.3.0')
    expect(await globex.peer(acme.id)).toMatchObject({ received: 1 })

    await globex.stop()
    await Object.assign(globex, { release: THIS_RELEASE }).resume()
    await acme.expectPeer(globex.id, { delivered: 2, parked: 0 })
    expect((await fetchPayload(globex, 'globex.hub', digest)).bytes).toEqual(file.bytes)
    await auditClean(acme, globex)
  })

  test("this release's library refuses to publish a file there", async () => {
    const gateway = await single({}, [], undefined, await oldRelease())
    gateway.release = THIS_RELEASE
    await expect(gateway.client('acme.hub').publish(draft(bytesOf(MiB + 1)))).rejects.toMatchObject({
      code: 'feature-unsupported',
    })
    expect(await gateway.peer('acme.hub')).toMatchObject({ received: 0 })
  })
})
