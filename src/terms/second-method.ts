// Many servers let a header, a parameter or a field of the body replace a request's method. A rule that allows POST
// would then allow DELETE too.

import { fromBase64 } from '#primitives'
import { isObject } from '../base/json.js'
import type { CallRequest } from '../envelope/call.js'
import { isFile } from '../envelope/file.js'
import type { Envelope } from '../envelope/stamped/types.js'

/** PHP reads a dot in a name as an underscore. */
const FIELD = /^\W*[_.]method\b/i

/** The types of body that such servers take fields from. Rack reads a body without a type as a form. */
const BODIES: [type: RegExp, hasField: (text: string) => boolean][] = [
  [/^$|urlencoded/i, isInForm],
  [/multipart/i, isInParts],
  [/json/i, isInJson],
]

export function hasMethodInHead({ headers, query }: CallRequest): boolean {
  const isOverride = (name: string): boolean => /^x.(http.method(.override)?|method.override)$/.test(name)
  return [...headers.keys()].some(isOverride) || isInForm(query)
}

/** Also true of a body of such a type that is compressed or is a file, because the gateway cannot read it. */
export function mayHaveMethodInBody({ method, headers }: CallRequest, envelope: Envelope): boolean {
  const readings = BODIES.filter(([type]) => type.test(headers.get('content-type') ?? ''))
  if (method !== 'POST' || !envelope.payload || readings.length === 0) return false
  if (isFile(envelope) || headers.has('content-encoding')) return true
  const text = new TextDecoder().decode(fromBase64(envelope.payload))
  return readings.some(([, hasField]) => hasField(text))
}

function isInForm(text: string): boolean {
  return [...new URLSearchParams(text.replaceAll(';', '&')).keys()].some((name) => FIELD.test(name))
}

/** Servers disagree on where a part's headers end and on how they are escaped and folded, so this searches all the text. */
function isInParts(text: string): boolean {
  return /(name\*?\s*=|content-id:)\W*([\w-]{1,16}'[\w-]{0,16}')?([_.]|%5f)method/i.test(text.replace(/[\\\r\n]/g, ''))
}

function isInJson(text: string): boolean {
  try {
    const value: unknown = JSON.parse(text)
    return isObject(value) && '_method' in value
  } catch {
    return false
  }
}
