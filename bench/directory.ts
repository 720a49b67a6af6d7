// What a large directory costs a gateway that has joined it.

import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { sha256 } from '#primitives'
import { canonical } from '../dist/base/json.js'
import { textToSign } from '../dist/chain/document.js'
import { signJwt } from '../dist/chain/jwt.js'
import { generateKey } from '../dist/chain/signer.js'
import { compare, type Figure, median, rates, whole } from './measure.js'
import { relayRate } from './relay.js'
import { ADMIN, call, Rig } from './rig.js'
import { ACME } from './work.js'

const SIGNER = generateKey()

export async function directory(): Promise<Figure[]> {
  const [large, small] = [await member(5000), await member(5)]
  const result = await compare(
    () => relayRate(large, 5000),
    () => relayRate(small, 5000),
    7,
  )
  const sizes = [await greetingBytes(large), await greetingBytes(small)]
  const tooMany = JSON.stringify({ have: {}, documents: [versionWith(2, 11_000)] })
  const times: number[] = []
  while (times.length < 5) {
    const start = performance.now()
    await call(`${large.url}/v1/documents`, signJwt(ACME, large.self.id), 'application/json', tooMany)
    times.push(performance.now() - start)
  }
  if (!String(await call(`${large.url}/admin/status`, ADMIN)).includes('document-too-large'))
    throw new Error('The directory of 11,000 members was not refused.')
  const fileBytes = readFileSync(fileOf(large)).length
  return [
    [
      `Relaying with 5,000 members (${whole(fileBytes)} bytes), against 5`,
      rates(result),
      'at least 0.95',
      result.ratio >= 0.95,
    ],
    ['The greeting, likewise', `${sizes.join(' and ')} bytes`, 'the same', sizes[0] === sizes[1]],
    ['Refusing a directory of 11,000 members', `${whole(median(times))} ms`],
  ]
}

async function member(count: number): Promise<Rig> {
  const rig = await Rig.receiver({ federation: { name: 'bench', root: SIGNER.publicKey } })
  writeFileSync(fileOf(rig), JSON.stringify(versionWith(1, count)))
  return rig.start()
}

function fileOf({ dir }: Rig): string {
  return join(dir, 'keys/bench.directory.signed')
}

function versionWith(version: number, count: number): object {
  const members = Array.from({ length: count }, (_, index) => ({
    id: `hospital-${index}.gateway`,
    root: SIGNER.publicKey,
    location: 'DE',
    url: `https://gateway.hospital-${index}.example`,
  }))
  const body = { expires_at: new Date(Date.now() + 86_400_000).toISOString(), members }
  // `draftDocument` would refuse a body that is past the limit.
  const draft = {
    type: 'directory' as const,
    id: 'bench',
    version,
    root: SIGNER.publicKey,
    sha256: sha256(canonical(body)),
    body,
  }
  return { ...draft, signature: SIGNER.sign(textToSign(draft)) }
}

async function greetingBytes({ url, self }: Rig): Promise<number> {
  return (await call(`${url}/v1/envelopes`, signJwt(ACME, self.id), 'application/x-ndjson', '')).length
}
