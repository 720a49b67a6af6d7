// Which proxy a URL goes through, by the environment variables that curl reads.
import { BlockList, isIP } from 'node:net'
import { invalidField } from '../base/refusal.js'
import { isLoopback } from '../client/http.js'

/** Only HTTPS_PROXY counts, because a URL without TLS is allowed on loopback alone, which no proxy can reach. */
export function proxyFor(target: URL, env: Record<string, string | undefined> = process.env): URL | undefined {
  const setting = !isLoopback(target.hostname) && (env.https_proxy || env.HTTPS_PROXY)?.trim()
  if (!setting) return undefined
  const exceptions = (env.no_proxy || env.NO_PROXY || '').toLowerCase().split(/[\s,]+/)
  if (exceptions.some((entry) => entry && exempts(entry, target))) return undefined
  const url = setting.includes('://') ? setting : `http://${setting}`
  if (/^https?:/i.test(url) && URL.canParse(url)) return new URL(url)
  // The error does not quote the value, because it may contain a password.
  throw invalidField(
    'HTTPS_PROXY',
    'must be an http or https URL, such as http://proxy.example:3128. Percent-encode any punctuation in its password.',
  )
}

function exempts(entry: string, target: URL): boolean {
  const host = target.hostname.replace(/^\[|\]$|\.$/g, '')
  const [, name = entry, port] = /^\[(.+)\](?::(\d+))?$/.exec(entry) ?? /^([^:]+):(\d+)$/.exec(entry) ?? []
  if (port && port !== (target.port || '443')) return false
  if (name === '*') return true
  return isIP(host) ? inRange(host, name) : `.${host}`.endsWith(`.${name.replace(/^\*?\.|\.$/g, '')}`)
}

/** `range` is an address, or a block such as 10.0.0.0/8. */
function inRange(address: string, range: string): boolean {
  const [family, width] = isIP(address) === 4 ? (['ipv4', 32] as const) : (['ipv6', 128] as const)
  const [, start = '', bits = width] = /^([^/]+)(?:\/(\d+))?$/.exec(range) ?? []
  if (isIP(start) !== isIP(address) || Number(bits) > width) return false
  const block = new BlockList()
  block.addSubnet(start, Number(bits), family)
  return block.check(address, family)
}
