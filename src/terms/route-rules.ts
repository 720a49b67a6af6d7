// A route for calls may be limited to certain paths of an HTTP service, and to certain tools of an MCP server.

import { z } from 'zod'
import { fromBase64 } from '#primitives'
import type { Code } from '../base/codes.js'
import { attempt, Refusal } from '../base/refusal.js'
import { count, listOf } from '../chain/schema.js'
import type { CallRequest } from '../envelope/call.js'
import { requestIn } from '../envelope/call.js'
import { isFile } from '../envelope/file.js'
import { isSealed } from '../envelope/sealed.js'
import type { Envelope } from '../envelope/stamped/types.js'
import { isToolName, mcpUseOf } from './mcp-request.js'
import { hasMethodInHead, mayHaveMethodInBody } from './second-method.js'

export const routeRules = {
  paths: listOf(z.string()).optional(),
  tools: listOf(z.string()).optional(),
  resources: z.literal(true).optional(),
  prompts: z.literal(true).optional(),
}

export type RouteRules = z.output<z.ZodObject<typeof routeRules>>

/** The rules that allowed a request. Apart from `tool`, it has only text from the settings. */
export const allowedBy = z.strictObject({
  /** The route's index in the terms. */
  route: count,
  /** The patterns that matched, and the name of the tool that is called. */
  paths: z.string().optional(),
  tools: z.string().optional(),
  tool: z.string().optional(),
  /** For any other MCP message: the setting that opens it, or `protocol` if it needs none. */
  mcp: z.enum(['resources', 'prompts', 'protocol']).optional(),
})

/** The setting that refused a request. */
export const refusedBy = z.strictObject({ route: count, setting: z.enum(['paths', 'tools', 'resources', 'prompts']) })

export type AllowedBy = z.output<typeof allowedBy>
export type RefusedBy = z.output<typeof refusedBy>
export type Judgement = { allowedBy: AllowedBy } | { refusedBy: RefusedBy; refusal: Refusal }

export const NOT_A_PATH_RULE =
  'must be a method and a path, with the method in capitals, such as "GET /results/*". * stands for any method or for text within one segment, and a final /** for the rest of the path.'

export const NOT_A_TOOL_RULE = 'must be the name of a tool, in which * stands for any text, such as "list_*".'

export function isPathRule(text: string): boolean {
  const [, path] = /^(?:\*|[A-Z][A-Z-]*) (\/\S*)$/.exec(text) ?? []
  return path !== undefined && !/\*\*./.test(path) && !/[^/]\*\*/.test(path) && segmentsOf(path) !== undefined
}

export function isToolRule(text: string): boolean {
  return isToolName(text.replaceAll('*', 'x'))
}

export function hasRules({ paths, tools }: RouteRules): boolean {
  return paths !== undefined || tools !== undefined
}

/** The first pattern that allows this tool. */
export function toolRuleFor(patterns: string[], tool: unknown): string | undefined {
  return isToolName(tool) ? patterns.find((pattern) => matches(pattern, tool)) : undefined
}

/** Whether a route allows a request that was judged earlier, perhaps under other settings. */
export function stillAllows(route: RouteRules, { paths = '', tool, mcp }: Partial<AllowedBy> = {}): boolean {
  if (route.paths && !route.paths.includes(paths)) return false
  if (!route.tools) return true
  return mcp ? mcp === 'protocol' || route[mcp] === true : toolRuleFor(route.tools, tool) !== undefined
}

/** Without `paths`, only the service's own URL. Another path may lead to an API that `tools` would not limit. */
export function reaches({ paths }: RouteRules, request: Omit<CallRequest, 'headers'>): boolean {
  return paths ? paths.some((rule) => allowsPath(rule, request)) : request.path.length <= 1 && !request.query
}

/** Judges a request by the rules of the route with this index. */
export function judge(rules: RouteRules, route: number, envelope: Envelope): Judgement {
  const refuse = (setting: RefusedBy['setting'], why: Refusal | Code): Judgement => ({
    refusedBy: { route, setting },
    refusal:
      why instanceof Refusal ? why : new Refusal(why, `The route's ${setting} do not allow this request. ${ADVICE}`),
  })
  const request = isSealed(envelope) ? sealedRequest() : attempt(() => plainRequest(envelope))
  if (request instanceof Refusal) return refuse(rules.paths ? 'paths' : 'tools', request)

  if (!reaches(rules, request)) return refuse(rules.paths ? 'paths' : 'tools', 'path-not-allowed')
  const paths = rules.paths?.find((rule) => allowsPath(rule, request))
  if (!rules.tools) {
    // Under a rule for any method, a second method gains the caller nothing.
    const isSafe = reaches(rules, { ...request, method: '*' }) || !mayHaveMethodInBody(request, envelope)
    return isSafe ? { allowedBy: { route, paths } } : refuse('paths', methodInBody())
  }

  if (isFile(envelope)) return refuse('tools', unreadableRequest())
  const use = attempt(() => mcpUseOf(request, fromBase64(envelope.payload ?? '')))
  if (use instanceof Refusal) return refuse('tools', use)
  if ('tool' in use) {
    const tools = toolRuleFor(rules.tools, use.tool)
    return tools ? { allowedBy: { route, paths, tools, tool: use.tool } } : refuse('tools', 'tool-not-allowed')
  }
  if (use.mcp !== 'protocol' && !rules[use.mcp]) return refuse(use.mcp, 'method-not-allowed')
  return { allowedBy: { route, paths, mcp: use.mcp } }
}

/** For `peer list`, `check` and `route add`. */
export function rulesInWords({ paths, tools, resources, prompts }: RouteRules): string {
  const opened = [resources && 'resources', prompts && 'prompts'].filter(Boolean).join(' and ')
  const parts = [paths && `paths ${paths.join(', ')}`, tools && `tools ${tools.join(', ')}`, opened]
  return parts.filter(Boolean).join('; ')
}

const ADVICE = "Ask the gateway's operator what the route allows."

function sealedRequest(): Refusal {
  return new Refusal(
    'sealed-request',
    'The route has rules that the gateway cannot check in a sealed request. Do not seal it.',
  )
}

function unreadableRequest(): Refusal {
  return new Refusal(
    'envelope-too-large',
    'The route is limited to certain tools, so a request may have at most 1 MiB.',
  )
}

function methodInBody(): Refusal {
  return new Refusal(
    'ambiguous-request',
    "The body names a second method, or could hide one. Send it without _method, uncompressed and within 1 MiB, or ask the gateway's operator to allow any method on this path.",
  )
}

function plainRequest(envelope: Envelope): CallRequest {
  const request = requestIn(envelope)
  if (!hasMethodInHead(request)) return request
  throw new Refusal('ambiguous-request', 'The request names a second method. Send it with the method that you mean.')
}

function allowsPath(rule: string, { method, path }: Pick<CallRequest, 'method' | 'path'>): boolean {
  const [wantedMethod, wantedPath = ''] = rule.split(' ')
  const [wanted = [], segments] = [segmentsOf(wantedPath), segmentsOf(path || '/')]
  if (!segments || (wantedMethod !== '*' && wantedMethod !== method)) return false
  const fits = wanted.at(-1) === '**' ? segments.length >= wanted.length : segments.length === wanted.length
  return (
    fits &&
    wanted.every((pattern, at) => pattern === '**' || (segments[at] ? matches(pattern, segments[at]) : pattern === ''))
  )
}

/** The decoded segments of a path. Undefined if servers could disagree on what they are. */
function segmentsOf(path: string): string[] | undefined {
  try {
    const segments = path.split('/').slice(1).map(decodeURIComponent)
    const isPlain = (segment: string): boolean => !/[/\\%;?#\p{Cc}]|^[\s.]+$/u.test(segment.normalize('NFKC'))
    return !path.includes('//') && segments.every(isPlain) ? segments : undefined
  } catch {
    return undefined
  }
}

/** `*` stands for any text. A regular expression with several of them could take very long on a caller's text. */
function matches(pattern: string, text: string): boolean {
  const [first = '', ...parts] = pattern.split('*')
  const last = parts.pop()
  if (last === undefined) return text === first
  let at = first.length
  for (const part of parts) {
    const found = text.indexOf(part, at)
    if (found < 0) return false
    at = found + part.length
  }
  return text.startsWith(first) && text.endsWith(last) && at <= text.length - last.length
}
