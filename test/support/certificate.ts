import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { requireProgram, scratch } from './environment.js'
import { useRealTime } from './time.js'

/** A self-signed certificate for 127.0.0.1, as two files. */
export function certificate() {
  // OpenSSL dates it by the system's time.
  useRealTime()
  const dir = scratch()
  const [cert, key] = [join(dir, 'cert.pem'), join(dir, 'key.pem')]
  const subject = ['-subj', '/CN=test', '-addext', 'subjectAltName=IP:127.0.0.1,DNS:localhost']
  execFileSync(
    requireProgram('openssl'),
    [
      'req',
      '-x509',
      '-newkey',
      'ec',
      '-pkeyopt',
      'ec_paramgen_curve:P-256',
      '-nodes',
      '-out',
      cert,
      '-keyout',
      key,
      ...subject,
    ],
    { stdio: 'ignore' },
  )
  return { cert, key }
}
