// Reads what an MCP request asks for. It refuses any request that a server might read as something else.

import { decodeText, isObject, parseJson } from '../base/json.js'
import { attempt, Refusal } from '../base/refusal.js'
import type { CallRequest } from '../envelope/call.js'

/** A request calls a tool, or uses resources or prompts, or only keeps the protocol going. */
export type McpUse = { tool: string } | { mcp: 'resources' | 'prompts' | 'protocol' }

const MEMBERS = ['jsonrpc', 'id', 'method', 'params', 'result', 'error']

/** `tasks/list` is missing, because a server may list the tasks of other tools. */
const PROTOCOL =
  /^(initialize|ping|server\/discover|tools\/list|logging\/setLevel|tasks\/(get|result|update|cancel)|notifications\/[\w/]+)$/

export function isToolName(name: unknown): name is string {
  return typeof name === 'string' && /^[\w./-]{1,128}$/.test(name)
}

export function mcpUseOf({ method: httpMethod, headers }: CallRequest, body: Uint8Array): McpUse {
  // These open the standing stream and end a session.
  const isBare = (httpMethod === 'GET' || httpMethod === 'DELETE') && body.length === 0
  const { method, params } = isBare ? {} : messageIn(httpMethod, headers, body)
  const name = memberOf(params, 'name')
  for (const [header, value] of headers) {
    if (/^mcp.method$/.test(header) && value !== method) throw ambiguous('has an Mcp-Method that differs from its body')
    if (/^mcp.name$/.test(header) && method === 'tools/call' && value !== name)
      throw ambiguous('has an Mcp-Name that differs from its body')
  }
  if (method === undefined || PROTOCOL.test(method)) return { mcp: 'protocol' }
  if (method === 'tools/call') return { tool: typeof name === 'string' ? name : '' }
  if (method === 'subscriptions/listen') {
    const uris = memberOf(memberOf(params, 'notifications'), 'resourceSubscriptions') ?? []
    return { mcp: Array.isArray(uris) && uris.length === 0 ? 'protocol' : 'resources' }
  }
  const subject = method === 'completion/complete' ? memberOf(memberOf(params, 'ref'), 'type') : method.split('/')[0]
  if (subject === 'resources' || subject === 'ref/resource') return { mcp: 'resources' }
  if (subject === 'prompts' || subject === 'ref/prompt') return { mcp: 'prompts' }
  throw new Refusal('method-not-allowed', 'The route is limited to certain tools, and does not allow this MCP method.')
}

/** A message without a method is the client's answer to a request from the server. */
function messageIn(httpMethod: string, headers: Headers, body: Uint8Array): { method?: string; params?: unknown } {
  const isJson = /^application\/json\s*(;\s*charset="?utf-8"?\s*)?$/i.test(headers.get('content-type') ?? '')
  const isEncoded = [...headers.keys()].some(
    (name) => name !== 'content-type' && /^content.(encoding|type)$/.test(name),
  )
  if (httpMethod !== 'POST' || !isJson || isEncoded) throw ambiguous('is not a POST of uncompressed JSON in UTF-8')
  // The parser's own refusal would name a member, and that may be an argument.
  const parsed = attempt(() => parseJson(decodeText(body)))
  if (parsed instanceof Refusal) throw ambiguous('is not valid JSON, or has a member twice')
  const { value } = parsed
  if (!isObject(value)) throw ambiguous('is a batch, or no message')
  const { method, params } = value
  const isAnswer = 'result' in value || 'error' in value
  const isOneKind = isAnswer ? !('method' in value || 'params' in value) : typeof method === 'string'
  if (isOneKind && Object.keys(value).every((name) => MEMBERS.includes(name)))
    return { method: method as string, params }
  throw ambiguous('has members that do not belong to one JSON-RPC message')
}

/** Some parsers ignore letter case, `_` and `-` in a name, fold other letters into ASCII, or end the name at a NUL. */
function memberOf(object: unknown, wanted: string): unknown {
  if (object === undefined) return undefined
  if (!isObject(object)) throw ambiguous('has a list or a value where an object belongs')
  const folded = (name: string): string => name.toLowerCase().replace(/[_-]/g, '')
  const names = Object.keys(object)
  const isDistinct = new Set([wanted, ...names].map(folded)).size === new Set([wanted, ...names]).size
  if (isDistinct && names.every((name) => /^[!-~]+$/.test(name))) return object[wanted]
  throw ambiguous('has a member that a server might take for another')
}

function ambiguous(problem: string): Refusal {
  return new Refusal(
    'ambiguous-request',
    `The route is limited to certain tools, and this request ${problem}. Send one plain MCP message.`,
  )
}
