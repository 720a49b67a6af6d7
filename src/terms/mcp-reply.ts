// Removes what a route does not allow from an MCP server's lists of tools and of capabilities. Every message is read,
// because a server may send a list on a resumed stream, or on the stream of another request that has the same id.

import { utf8 } from '#primitives'
import type { ArrivingBody } from '../base/bytes.js'
import { joined } from '../base/bytes.js'
import { isObject } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import type { CallRequest } from '../envelope/call.js'
import type { RouteRules } from './route-rules.js'
import { reaches, toolRuleFor } from './route-rules.js'

/** A message is held until it is whole. */
const MAX_MESSAGE_BYTES = 8 * 1_048_576

const [CR, LF] = [0x0d, 0x0a]

/** Keeps what any of the routes to the service allows at this path. Another path may be another server. */
export function withAllowedTools(
  { headers: given, chunks }: ArrivingBody,
  toService: RouteRules[],
  { path, query }: Pick<CallRequest, 'path' | 'query'>,
): ArrivingBody {
  const routes = toService.filter((route) => reaches(route, { method: 'POST', path, query }))
  const type = given.get('content-type') ?? ''
  const isEvents = /^text\/event-stream/i.test(type)
  if (!isEvents && !/json/i.test(type)) return { headers: given, chunks }
  if (given.has('content-encoding'))
    throw new Refusal(
      'reply-invalid',
      "The answer's compression hides which tools it lists. Tell its server's operator.",
    )
  const headers = new Headers(given)
  headers.delete('content-length')
  async function* filtered(): AsyncGenerator<Uint8Array> {
    for await (const bytes of messagesIn(chunks, isEvents)) {
      const text = new TextDecoder().decode(bytes)
      const changed = /"(tools|capabilities)"/.test(text) && (isEvents ? filteredEvent : filteredJson)(text, routes)
      yield changed ? utf8(changed) : bytes
    }
  }
  return { headers, chunks: filtered() }
}

/** Yields each event with the empty line that ends it, or else the whole body. */
async function* messagesIn(chunks: AsyncIterable<Uint8Array>, isEvents: boolean): AsyncGenerator<Uint8Array> {
  let held: Uint8Array[] = []
  let [size, previous] = [0, 0]
  for await (const chunk of chunks) {
    let start = 0
    for (let at = 0; isEvents && at < chunk.length; previous = chunk[at++] as number) {
      const endsEvent = chunk[at] === CR ? previous === CR || previous === LF : chunk[at] === LF && previous === LF
      if (!endsEvent) continue
      if (chunk[at] === CR && chunk[at + 1] === LF) at++
      yield joined([...held, chunk.subarray(start, at + 1)])
      ;[held, size, start] = [[], 0, at + 1]
    }
    held.push(chunk.subarray(start))
    size += chunk.length - start
    if (size > MAX_MESSAGE_BYTES)
      throw new Refusal('reply-too-large', 'An MCP message is over 8 MiB, on a route that is limited to certain tools.')
  }
  if (size > 0) yield joined(held)
}

function filteredEvent(event: string, routes: RouteRules[]): string | undefined {
  const lines = event.split(/\r\n|\r|\n/).filter(Boolean)
  const isData = (line: string): boolean => line.startsWith('data:')
  const data = lines.filter(isData).map((line) => line.slice(5))
  const json = filteredJson(data.join('\n'), routes)
  return json && `${[...lines.filter((line) => !isData(line)), `data: ${json}`].join('\n')}\n\n`
}

/** Undefined if there is nothing to remove. */
function filteredJson(text: string, routes: RouteRules[]): string | undefined {
  let message: unknown
  try {
    message = JSON.parse(text)
  } catch {
    return undefined
  }
  const before = JSON.stringify(message)
  const patterns = routes.flatMap(({ tools = [] }) => tools)
  for (const { result } of [message].flat().filter(isObject)) {
    if (!isObject(result)) continue
    if (Array.isArray(result.tools)) result.tools = result.tools.filter((tool) => toolRuleFor(patterns, tool?.name))
    for (const name of ['resources', 'prompts'] as const)
      if (isObject(result.capabilities) && !routes.some((route) => route[name])) delete result.capabilities[name]
  }
  const after = JSON.stringify(message)
  return after === before ? undefined : after
}
