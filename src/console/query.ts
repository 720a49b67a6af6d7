// The query parameters that views and buttons send to the gateway.
import type { Listed } from '../gateway/operations/parked.js'

export type Query = Record<string, string | undefined>

export function queryFor({ peer, code, retries, queue }: Listed): Record<string, string> {
  return { peer, code, retries: String(retries), ...(queue && { queue }) }
}

export function causeIn({ peer = '', code = '', retries, queue }: Query): Listed {
  return { peer, code, retries: retries === 'true', queue }
}

export function countIn(digits = ''): number {
  return /^\d{1,15}$/.test(digits) ? Number(digits) : 0
}
