// A gateway that has a root, beside one that release 0.2.0 made and runs.
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { readText } from '../../src/node/files.js'
import { scratch } from '../support/environment.js'
import { fingerprintIn, organisation, payloads } from '../support/federation.js'
import { hasHistory, oldRelease } from '../support/old-release.js'
import { THIS_RELEASE } from '../support/runtimes.js'

test.skipIf(!hasHistory())(
  '0.2.0 takes a card with a root by hand, and after its upgrade both sides follow',
  async () => {
    const release = await oldRelease()
    const [acme, globex] = [await organisation('acme'), await organisation('globex')]
    globex.folder = new globex.folder.constructor(scratch())
    const old = async (...args) => {
      const { code, stdout, stderr } = await release.stampgate(globex.folder.dir, ...args)
      expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
      return stdout
    }
    await old('init', '--id', globex.id, '--location', 'EU', '--listen', `127.0.0.1:${globex.port}`)
    globex.hub.token = readText(globex.folder.tokenFile(globex.hub.id)).trim()
    const takes = async (verb, ...flags) => {
      const { file, fingerprint } = await acme.card()
      await old('peer', verb, file, '--fingerprint', fingerprint, ...flags)
    }
    await takes('add', '--clearance', 'internal')
    await old('route', 'add', '--from', acme.id, '--to', globex.hub.id, '--topics', '>')
    const file = join(scratch(), 'globex.json')
    const fingerprint = fingerprintIn(await old('card', '--out', file))
    await acme.run(
      'peer',
      'add',
      file,
      '--fingerprint',
      fingerprint,
      '--clearance',
      'internal',
      '--push-to',
      globex.url,
    )
    await acme.route(acme.hub.id, globex.id)
    await acme.run('key', 'rotate', '--now')
    await takes('update')
    const arrives = async (text) => {
      await acme.publish(text)
      expect(await payloads(globex.hubClient(globex.folder.trust().cards), 1)).toEqual([text])
    }
    await Promise.all([acme.resume(), Object.assign(globex, { release }).resume()])
    await arrives('to 0.2.0')

    await globex.stop()
    await Object.assign(globex, { release: THIS_RELEASE }).resume()
    await acme.run('key', 'rotate', '--now')
    await arrives('followed since the upgrade')

    const now = (...args) => THIS_RELEASE.stampgate(globex.folder.dir, ...args)
    expect((await now('key', 'root')).stdout).toContain('confirm the file once')
    await arrives('before the confirmation')
    expect(await acme.versionOf(globex.id)).toBeUndefined()
    await acme.run('peer', 'update', file, '--fingerprint', fingerprintIn((await now('card', '--out', file)).stdout))
    await now('key', 'rotate', '--now')
    await arrives('to a rotated key')
    expect(await acme.versionOf(globex.id)).toBe(2)
  },
)
