// The same MCP server and agent in each protocol, with the official SDK as it comes.
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { getRequestListener } from '@hono/node-server'
import * as client2 from '@modelcontextprotocol/client'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js'
import * as types from '@modelcontextprotocol/sdk/types.js'
import * as server2 from '@modelcontextprotocol/server'
import { onTestFinished } from 'vitest'
import * as z from 'zod'
import { mockServer } from './environment.js'
import { tokenOf } from './parties.js'

const INFO = { name: 'test', version: '1.0.0' }
const CAPABILITIES = { elicitation: { form: {} }, sampling: {} }
const QUESTION = {
  message: 'Which city?',
  requestedSchema: { type: 'object', properties: { city: { type: 'string' } } },
}
const PROMPT = { messages: [{ role: 'user', content: { type: 'text', text: 'Hello' } }], maxTokens: 9 }
const ANSWERS = {
  elicit: () => ({ action: 'accept', content: { city: 'Köln' } }),
  sample: () => ({ role: 'assistant', model: 'test', content: { type: 'text', text: 'Hi' } }),
}

const said = (text) => ({ content: [{ type: 'text', text }] })

/** `events` gets what the tools do. `contextOf` gives a handler's progress token, notifier and signal. */
function addCommon(server, events, contextOf) {
  for (const name of ['get_result', 'list_orders', 'delete_order'])
    server.registerTool(name, {}, () => events.push(name) && said(name))
  server.registerTool('slow', { inputSchema: z.object({ stepMs: z.number() }) }, async ({ stepMs }, context) => {
    const { progressToken, notify } = contextOf(context)
    for (let progress = 1; progress <= 7; progress++) {
      await notify({ method: 'notifications/progress', params: { progressToken, progress } })
      await sleep(stepMs)
    }
    events.push('slow')
    return said('done')
  })
  server.registerTool('hang', {}, async (context) => {
    events.push('hanging')
    await once(contextOf(context).signal, 'abort')
    events.push('aborted')
    return said('aborted')
  })
  server.registerResource('memo', 'memo://one', {}, ({ href }) => ({ contents: [{ uri: href, text: 'memo' }] }))
  server.registerPrompt('greet', {}, () => ({ messages: PROMPT.messages }))
  return server
}

/** Replays a stream's events in the order in which they were stored. */
function eventStore() {
  const stored = []
  return {
    storeEvent: async (stream, message) => String(stored.push({ stream, message })),
    async replayEventsAfter(id, { send }) {
      const { stream } = stored[id - 1]
      for (let at = Number(id); at < stored.length; at++)
        if (stored[at].stream === stream) await send(String(at + 1), stored[at].message)
      return stream
    },
  }
}

const requestInit = (headers) => ({ headers: { authorization: `Bearer ${tokenOf('acme.hub')}`, ...headers } })

async function connected(client, transport, more) {
  const errors = []
  client.onerror = (error) => errors.push(error)
  onTestFinished(() => client.close())
  await client.connect(transport)
  return { client, transport, errors, ...more }
}

export const PROTOCOLS = {
  '2025-11-25': {
    async serve(options = { sessionIdGenerator: randomUUID, eventStore: eventStore(), retryInterval: 200 }) {
      const [sessions, servers, events, requests] = [new Map(), [], [], []]
      const url = await mockServer(async (request, body, response) => {
        requests.push(request)
        let transport = sessions.get(request.headers['mcp-session-id'])
        if (!transport) {
          const server = addCommon(new McpServer(INFO), events, ({ _meta, sendNotification, signal }) => ({
            progressToken: _meta?.progressToken,
            notify: sendNotification,
            signal,
          }))
          server.registerTool('ask', {}, async ({ requestId }) => {
            const { content } = await server.server.elicitInput(QUESTION, { relatedRequestId: requestId })
            // This one goes over the standing stream.
            return said(`${content.city} ${(await server.server.createMessage(PROMPT)).content.text}`)
          })
          server.registerTool('resumed', {}, async ({ closeSSEStream }) => {
            closeSSEStream()
            return said('after the break')
          })
          transport = new StreamableHTTPServerTransport({
            ...options,
            onsessioninitialized: (id) => sessions.set(id, transport),
            onsessionclosed: (id) => sessions.delete(id),
          })
          servers.push(server)
          await server.connect(transport)
        }
        await transport.handleRequest(request, response, body.length > 0 ? JSON.parse(body) : undefined)
      })
      const toolsChanged = () => servers.map((server) => server.sendToolListChanged())
      return { url: `${url}/mcp`, sessions, events, requests, toolsChanged }
    },
    connect(url, headers) {
      const client = new Client(INFO, { capabilities: CAPABILITIES })
      client.setRequestHandler(types.ElicitRequestSchema, ANSWERS.elicit)
      client.setRequestHandler(types.CreateMessageRequestSchema, ANSWERS.sample)
      return connected(client, new StreamableHTTPClientTransport(new URL(url), { requestInit: requestInit(headers) }), {
        callTool: (params, options) => client.callTool(params, undefined, options),
        listen: (handler) => client.setNotificationHandler(types.ToolListChangedNotificationSchema, handler),
      })
    },
  },

  '2026-07-28': {
    async serve() {
      const events = []
      const { inputRequired, McpServer: Server, createMcpHandler } = server2
      const factory = () => {
        const server = addCommon(new Server(INFO), events, ({ mcpReq: { _meta, notify, signal } }) => ({
          progressToken: _meta?.progressToken,
          notify,
          signal,
        }))
        server.registerTool('ask', {}, ({ mcpReq: { inputResponses: given } }) => {
          if (given) return said(`${given.city.content.city} ${given.word.content.text}`)
          const inputRequests = { city: inputRequired.elicit(QUESTION), word: inputRequired.createMessage(PROMPT) }
          return inputRequired({ inputRequests })
        })
        return server
      }
      const handler = createMcpHandler(factory, { legacy: 'reject' })
      const http = createServer(getRequestListener((request) => handler.fetch(request))).listen(0, '127.0.0.1')
      await once(http, 'listening')
      onTestFinished(() => handler.close().then(() => http.close().closeAllConnections()))
      return {
        url: `http://127.0.0.1:${http.address().port}/mcp`,
        events,
        toolsChanged: () => handler.notify.toolsChanged(),
      }
    },
    connect(url, headers) {
      const versionNegotiation = { mode: { pin: '2026-07-28' } }
      const client = new client2.Client(INFO, { capabilities: CAPABILITIES, versionNegotiation })
      client.setRequestHandler('elicitation/create', ANSWERS.elicit)
      client.setRequestHandler('sampling/createMessage', ANSWERS.sample)
      const transport = new client2.StreamableHTTPClientTransport(new URL(url), { requestInit: requestInit(headers) })
      return connected(client, transport, {
        callTool: (params, options) => client.callTool(params, options),
        listen(handler) {
          client.setNotificationHandler('notifications/tools/list_changed', handler)
          return client.listen({ toolsListChanged: true })
        },
      })
    },
  },
}
