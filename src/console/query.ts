// The query parameters that views and buttons send to the gateway.
import type { Cause } from '../gateway/delivery/backlog.js'

export type Query = Record<string, string | undefined>

export function queryFor({ peer, code, retries }: Cause): Record<string, string> {
  return { peer, code, retries: String(retries) }
}

export function causeIn({ peer = '', code = '', retries }: Query): Cause {
  return { peer, code, retries: retries === 'true' }
}

export function countIn(digits = ''): number {
  return /^\d{1,15}$/.test(digits) ? Number(digits) : 0
}
