// Parses the URL of a PostgreSQL store strictly, because ignoring a misspelt parameter could switch TLS off.
import { quote } from '../../base/refusal.js'
import { isLoopback } from '../../client/http.js'

export interface Address {
  /** A name, an IP address, or the folder of a Unix socket. */
  host: string
  port: number
  user?: string
  database?: string
  schema: string
  /** The server's certificate is always verified. `ca`, `cert` and `key` name PEM files. */
  tls?: { checksName: boolean; ca?: string; cert?: string; key?: string }
}

const PARAMETERS = ['host', 'schema', 'sslmode', 'sslrootcert', 'sslcert', 'sslkey']
const WITH_TLS = ['require', 'verify-ca', 'verify-full']
const WITHOUT_TLS = ['disable', 'allow', 'prefer']

/** For a bad URL, returns the problem as the end of a sentence. That text never quotes a password. */
export function readAddress(text: string): Address | string {
  const url = URL.parse(text)
  if (!url || !/^postgres(ql)?:$/.test(url.protocol) || /%(?![0-9a-f]{2})/i.test(text))
    return 'must be a URL such as postgres://stampgate@db.example.com/stampgate.'
  if (url.password || url.searchParams.has('password'))
    return 'holds a password. Take it out, and give it in store_password_file or PGPASSWORD.'
  const unknown = [...url.searchParams.keys()].find((name) => !PARAMETERS.includes(name))
  if (unknown !== undefined) return `has the parameter ${quote(unknown)}. It takes ${PARAMETERS.join(', ')}.`

  const given: Record<string, string | undefined> = Object.fromEntries(url.searchParams)
  const { host = decodeURIComponent(url.hostname).replace(/^\[|\]$/g, ''), schema = 'stampgate' } = given
  if (!host) return 'names no host. Give one, or the folder of a socket as in ?host=/run/postgresql.'
  if (!/^[a-z_][a-z0-9_]{0,49}$/.test(schema))
    return 'needs a schema of up to 50 small letters, digits and underscores.'

  const isLocal = host.startsWith('/') || isLoopback(host)
  const { sslrootcert: ca, sslcert: cert, sslkey: key } = given
  const { sslmode = isLocal && !ca && !cert ? 'disable' : 'verify-full' } = given
  if (!WITH_TLS.includes(sslmode) && !(isLocal && WITHOUT_TLS.includes(sslmode)))
    return `has sslmode ${quote(sslmode)}, but a database beyond loopback needs TLS. Use verify-full, or leave it out.`
  if (Boolean(cert) !== Boolean(key)) return 'needs both sslcert and sslkey, or neither.'
  return {
    host,
    port: Number(url.port || 5432),
    user: decodeURIComponent(url.username) || undefined,
    database: decodeURIComponent(url.pathname.slice(1)) || undefined,
    schema,
    tls: WITH_TLS.includes(sslmode)
      ? { checksName: sslmode !== 'verify-ca', ca: ca === 'system' ? undefined : ca, cert, key }
      : undefined,
  }
}
