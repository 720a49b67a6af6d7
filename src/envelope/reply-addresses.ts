// Rewrites the addresses in a reply's headers. A client may follow an address with its token and its request's body, so
// each must lead back to the same topic. Any other address is moved to a header that no client acts on: `Location`
// becomes `Outside-Location`.
import { staysBelow } from './call-path.js'

/** What was called. Only the service's own gateway knows `service`, the service's URL. */
export interface CallTarget {
  topic: string
  path: string
  query: string
  service?: string
  /** The path under which a proxy serves the caller's gateway. */
  prefix?: string
}

/** Returns the rewritten text, or undefined if the text leads outside the call's topic. */
type Rewrite = (text: string) => string | undefined

/** Headers whose whole value is one address. Python's urllib follows `URI` when there is no `Location`. */
const ADDRESS_HEADERS = [
  'location',
  'content-location',
  'uri',
  'operation-location',
  'azure-asyncoperation',
  'hx-location',
  'hx-redirect',
]

/** A gateway does not know the names that its callers reach it by, so no real host counts as its own. */
const GATEWAY = 'http://gateway.invalid'

const REWRITTEN = new Set([...ADDRESS_HEADERS, 'link', 'refresh', 'www-authenticate'])

/** Returns `given` itself if it has no address. */
export function withConfinedAddresses(given: Headers, target: CallTarget): Headers {
  if (![...given.keys()].some((name) => REWRITTEN.has(name))) return given
  const headers = new Headers(given)
  const address: Rewrite = (text) => underTopic(text, target)
  const confine = (name: string, rewrite: Rewrite, separator?: RegExp): void => {
    const value = given.get(name)
    if (value === null) return
    headers.delete(name)
    for (const part of separator ? value.split(separator) : [value]) {
      const rewritten = rewrite(part.trim())
      headers.append(rewritten === undefined ? `outside-${name}` : name, rewritten ?? part)
    }
  }
  for (const name of ADDRESS_HEADERS) confine(name, address)
  confine('link', (link) => rewrittenLink(link, address), /,(?=\s*<)/)
  confine('refresh', (refresh) => rewrittenRefresh(refresh, address))
  // OAuth and registry clients take their credentials to the address in a challenge.
  confine('www-authenticate', (challenge) => (/[/\\]|https?:/i.test(challenge) ? undefined : challenge))
  return headers
}

/** The URL that the service's gateway requests. */
export function serviceUrl(service: string, { path, query }: Pick<CallTarget, 'path' | 'query'>): URL {
  return new URL(`${path ? service.replace(/\/+$/, '') : service}${path}${query && `?${query}`}`)
}

/**
 * Clients parse odd addresses differently. So the result is always a plain path built here, never the original text.
 */
function underTopic(text: string, target: CallTarget): string | undefined {
  const { topic, service, prefix = '' } = target
  const root = `/v1/call/${encodeURIComponent(topic)}`
  const base = serviceUrl(service ?? GATEWAY + root, target)
  const reference = text.replace(/[\xc2-\xf4][\x80-\xbf]+/g, percentEncodedBytes)
  if (!URL.canParse(reference, base.href)) return undefined
  const { protocol, host, pathname, search, hash } = new URL(reference, base)
  // The scheme may differ, since a service behind a proxy that ends TLS often believes that it speaks plain HTTP.
  if (!/^https?:$/.test(protocol) || host !== base.host) return undefined
  const path = belowTopic(pathname, topic) ?? (service && belowService(pathname, service))
  return path !== undefined && staysBelow(path) ? `${prefix}${root}${path}${search}${hash}` : undefined
}

function belowTopic(pathname: string, topic: string): string | undefined {
  const [, name = '', path] = /^\/v1\/call\/([^/]+)(.*)$/.exec(pathname) ?? []
  try {
    return decodeURIComponent(name) === topic ? path : undefined
  } catch {
    return undefined
  }
}

function belowService(pathname: string, service: string): string | undefined {
  const root = new URL(service).pathname.replace(/\/+$/, '')
  return `${pathname}/`.startsWith(`${root}/`) ? pathname.slice(root.length) : undefined
}

function rewrittenLink(link: string, address: Rewrite): string | undefined {
  const [, text, parameters = ''] = /^<([^<>]*)>([^<>]*)$/.exec(link) ?? []
  // Some clients end a link at any comma or semicolon, and would take the rest for another address.
  const inside = text === undefined ? undefined : address(text)?.replace(/[,;]/g, encodeURIComponent)
  return inside && !parameters.replace(/"[^"]*"/g, '').includes(',') ? `<${inside}>${parameters}` : undefined
}

function rewrittenRefresh(refresh: string, address: Rewrite): string | undefined {
  if (/^[\d.]+$/.test(refresh)) return refresh
  const [, seconds, , text] = /^([\d.]+)[\s;,]+(?:url\s*=\s*)?(['"]?)(.*?)\2$/i.exec(refresh) ?? []
  const inside = text === undefined ? undefined : address(text)
  return inside && `${seconds}; url=${inside}`
}

/** Node gives a header's bytes as one character each. */
function percentEncodedBytes(bytes: string): string {
  return bytes.replace(/./gs, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`)
}
