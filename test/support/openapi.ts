// Holds requests and their answers to docs/openapi.yaml.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import Ajv from 'ajv/dist/2020.js'
import { expect } from 'vitest'
import { parse } from 'yaml'
import { ROOT } from './environment.js'

export const METHODS = ['get', 'head', 'options', 'delete', 'post', 'put', 'patch']

export const spec = parse(readFileSync(join(ROOT, 'docs/openapi.yaml'), 'utf8'))

const resolved = (node) =>
  node.$ref
    ? node.$ref
        .split('/')
        .slice(1)
        .reduce((at, name) => at[name], spec)
    : node

export const operations = Object.entries(spec.paths).flatMap(([path, item]) =>
  METHODS.filter((method) => item[method]).map((method) => ({
    ...item[method],
    name: `${method.toUpperCase()} ${path}`,
    pattern: new RegExp(
      `^${method.toUpperCase()} ${path.replace(/\{\w+\}/g, (name) => (name === '{digest}' ? '[^/]+' : '.+'))}$`,
    ),
    parameters: [...(item.parameters ?? []), ...(item[method].parameters ?? [])].map(resolved),
  })),
)

/** The file lets later releases add members. Here, one that it does not describe is a fault. */
const closed = (schema) =>
  JSON.parse(JSON.stringify(schema).replaceAll('#/components/schemas/', 'api#/$defs/'), (_, node) =>
    node?.type === 'object' && node.properties ? { additionalProperties: false, ...node } : node,
  )

const ajv = new Ajv({ strictTypes: false, formats: { 'date-time': /^\d{4}-\d\d-\d\dT[\d:.]+Z$/ } })
ajv.addSchema({ $id: 'api', $defs: closed(spec.components.schemas) })

export function expectValid(schema, value, what) {
  const validate = ajv.compile(closed(schema))
  validate(value)
  expect(validate.errors, `${what}: ${JSON.stringify(value)}`).toBeNull()
}

function expectContent(content, type, body, what) {
  const media = content[type?.split(';')[0]] ?? content['*/*']
  expect(media, `${what} is of type ${type}`).toBeDefined()
  if (media.schema) expectValid(media.schema, body, what)
}

export function operationFor(method, target) {
  const operation = operations.find(({ pattern }) => pattern.test(`${method} ${target.split('?')[0]}`))
  expect(operation, `${method} ${target} is described`).toBeDefined()
  return operation
}

export function expectDescribedRequest({ name, parameters, requestBody }, target, { headers = {}, body }) {
  const given = [...new URLSearchParams(target.split('?')[1]).keys(), ...Object.keys(headers)]
  const known = [...parameters.map((each) => each.name.toLowerCase()), 'content-type']
  expect(known, name).toEqual(expect.arrayContaining(given))
  const type = headers['content-type']
  if (body !== undefined)
    expectContent(requestBody.content, type, type === 'application/json' ? JSON.parse(body) : body, name)
}

export function expectDescribedAnswer({ name, responses }, { status, headers, body }) {
  const what = `The answer ${status} to ${name}`
  const described = responses[status] ?? responses[`${String(status)[0]}XX`] ?? responses.default
  expect(described, what).toBeDefined()
  const { content, headers: expected = {} } = resolved(described)
  if (content) expectContent(content, headers.get('content-type'), body, what)
  else expect(body, what).toBe('')
  for (const [header, { required, schema }] of Object.entries(expected).map(([key, each]) => [key, resolved(each)])) {
    const value = headers.get(header)
    if (required || value !== null) expectValid(schema, schema.type === 'integer' ? JSON.parse(value) : value, header)
  }
}
