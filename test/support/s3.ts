// A real S3 server: Debian's python3-swift.
import { spawnSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { AwsClient } from 'aws4fetch'
import { expect } from 'vitest'
import { freePort, launch, needed, printed, ROOT, scratch } from './environment.js'

const PYTHON = '/usr/bin/python3'
const KEYS = { accessKeyId: 'test:tester', secretAccessKey: 'the-secret' }

export const hasS3 = () =>
  needed(
    'python3-swift',
    spawnSync(PYTHON, ['-c', 'import importlib.util as u; assert u.find_spec("swift")']).status === 0,
  )

export async function s3Server() {
  const port = await freePort()
  const run = launch(PYTHON, [join(ROOT, 'test/support/s3_server.py'), scratch(), port, KEYS.secretAccessKey])
  await printed(run, (text) => text.includes('listening'))
  expect(run.stdout, run.stderr).toContain('listening')
  const [url, aws] = [
    `http://127.0.0.1:${port}`,
    new AwsClient({ ...KEYS, service: 's3', region: 'eu-test-1', retries: 0 }),
  ]
  expect((await aws.fetch(`${url}/acme-files`, { method: 'PUT' })).status, run.stderr).toBe(200)
  return {
    files: `s3://acme-files/gateway?region=eu-test-1&endpoint=${url}`,
    writeCredentials: ({ s3CredentialsFile }, secret = KEYS.secretAccessKey) =>
      writeFileSync(
        s3CredentialsFile,
        `AWS_ACCESS_KEY_ID=${KEYS.accessKeyId}\r\nAWS_SECRET_ACCESS_KEY="${secret}"\r\n`,
      ),
    /** The names of the stored parts. */
    parts: async () => (await (await aws.fetch(`${url}/acme-files`)).text()).match(/(?<=<Key>)[^<]*\/\d+(?=<)/g) ?? [],
  }
}
