// Three MCP servers, at /prices, /salaries and /cohorts, that know nothing of Stampgate: node server.js PORT
// Each has a URL of its own because a label covers all that one service answers. See docs/mcp.md.
import { createServer } from 'node:http'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js'

const TOOLS = new Map([
  ['/prices', { name: 'bond_price', text: 'The bond trades at 98.42.' }],
  ['/salaries', { name: 'median_salary', text: 'The median salary is 61,000 EUR.' }],
  ['/cohorts', { name: 'cohort_size', text: '214 patients meet the criteria.' }],
])

createServer(async (request, response) => {
  const tool = TOOLS.get(request.url)
  if (!tool) return response.writeHead(404).end()
  const server = new McpServer({ name: 'example', version: '1.0.0' })
  server.registerTool(tool.name, {}, () => ({ content: [{ type: 'text', text: tool.text }] }))
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined })
  response.on('close', () => server.close())
  await server.connect(transport)
  await transport.handleRequest(request, response)
}).listen(Number(process.argv[2]), '127.0.0.1', () => console.log('listening'))
