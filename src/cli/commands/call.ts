import { once } from 'node:events'
import { STATUS_CODES } from 'node:http'
import { type Command, InvalidArgumentError } from 'commander'
import { Refusal } from '../../base/refusal.js'
import type { CallOptions, CallResponse } from '../../client/call.js'
import type { Attributes } from '../../envelope/attributes.js'
import { CALL_HEADERS, CALL_SECONDS } from '../../envelope/call.js'
import { labelFor } from '../../terms/terms.js'
import { type ConnectFlags, checkOwnAgeKeys, connect, withAgeKeyFlag, withConnectFlags } from '../connect.js'
import { refusePlaintext, withAttributeFlag, withPayloadIn, withSealFlag } from '../content.js'
import { folderOf } from '../folder.js'
import { asTtl, callPolicyFrom, type PolicyFlags, withHandlingFlags } from '../options.js'
import { print, printable, printError, withExample } from '../terminal.js'

interface CallFlags extends ConnectFlags, Omit<PolicyFlags, 'ttl'> {
  method?: string
  header?: Headers
  file?: string
  timeout?: number
  attribute?: Attributes
  dataSubject?: string[]
  sealFor?: string[]
  include?: boolean
}

const EXIT_CODES = `
Exit code:
  0        the service answered 2xx
  1        there is no whole answer from the service: a gateway refused or failed, or the answer broke off
  2        the command was misused
  3, 4, 5  the service answered 3xx, 4xx or 5xx`

export function addCall(program: Command): void {
  const command = program
    .command('call')
    .description('call a service, and print the body of its answer as it arrives')
    .argument('<target>', "a topic, then any path and query, as in 'pricing/quote?sku=1'", asTarget)
    .argument('[body]', 'text; default: --file, or none')
    .option('-X, --method <method>', 'default: GET, or POST with a body')
    .option(
      '-H, --header <header>',
      "as in 'Accept: text/csv'; Authorization and cookies are never passed on",
      asHeader,
    )
    .option('--file <file>', 'read the body from a file, or with - from standard input')
    .option('-i, --include', 'print the status and the headers before the body')
    .option(
      '--timeout <duration>',
      "how long to wait for the reply, or for more of a stream: seconds, or up to 10m; default: 30, or the label's ttl if less",
      asTimeout,
    )
    .addHelpText('after', EXIT_CODES)
    .action(async (target: string, text: string | undefined, flags: CallFlags) => {
      if (text !== undefined && flags.file)
        throw new Refusal('invalid-field', 'There is both a body and --file. Give one.')
      await checkOwnAgeKeys(folderOf(command), flags)
      const { client, peer, signs } = connect(folderOf(command), flags)
      const label = peer && labelFor(peer, target.split(/[/?]/)[0] as string)
      refusePlaintext(label, flags.sealFor)
      // A command that neither signs, seals nor has the peer's settings leaves the label to the gateway.
      const policy =
        signs || peer || flags.sealFor ? callPolicyFrom({ ...flags, ttl: flags.timeout }, label) : undefined
      const sovereignty = {
        classification: policy?.classification ?? flags.classification,
        residency: policy?.residency ?? flags.residency,
        model_class: policy?.model_class ?? flags.modelClass,
      } as CallOptions['sovereignty']
      const call = (body: unknown): Promise<CallResponse> =>
        client.call(target, {
          method: flags.method,
          headers: flags.header,
          body,
          sovereignty,
          timeout: policy?.ttl_seconds ?? flags.timeout,
          attributes: flags.attribute,
          dataSubject: flags.dataSubject,
          sealFor: flags.sealFor,
        })
      const response = await (flags.file ? withPayloadIn(flags.file, call) : call(text))
      await show(response, flags)
      if (!response.ok) process.exitCode = Math.floor(response.status / 100)
    })
  withExample(
    withAgeKeyFlag(withConnectFlags(withHandlingFlags(withSealFlag(withAttributeFlag(command))))),
    "stampgate call 'pricing/quote?sku=1'",
    `stampgate call pricing/orders '{"sku":1}' -H 'Content-Type: application/json' --include`,
  )
}

function asTarget(text: string): string {
  if (!/^(\/|https?:\/\/)/i.test(text)) return text
  throw new InvalidArgumentError(
    'The target must begin with a topic, as in pricing/quote. Give the address of the gateway with --url.',
  )
}

function asTimeout(text: string): number {
  const seconds = asTtl(text)
  if (Number.isInteger(seconds) && seconds >= 1 && seconds <= CALL_SECONDS.most) return seconds
  throw new InvalidArgumentError(`It must be a whole number of seconds from 1 to ${CALL_SECONDS.most}.`)
}

function asHeader(text: string, earlier?: Headers): Headers {
  const [, name = '', value = ''] = /^([^:]*):(.*)$/s.exec(text) ?? []
  if (/^\s*stampgate[-_]/i.test(name))
    throw new InvalidArgumentError('Give the policy with --classification, --residency, --model-class and --timeout.')
  const headers = new Headers(earlier)
  try {
    // As curl does, this sends the bytes that were typed.
    headers.append(name.trim(), Buffer.from(value).toString('latin1'))
  } catch {
    throw new InvalidArgumentError("It must be NAME: VALUE on one line, such as 'Accept: text/csv'.")
  }
  return headers
}

async function show(response: CallResponse, { include }: CallFlags): Promise<void> {
  const status = `${response.status} ${STATUS_CODES[response.status] ?? ''}`.trim()
  const headers = [...response.headers].map(([name, value]) => `${name}: ${Buffer.from(value, 'latin1')}`)
  const { meta, derived_from } = response.envelope
  const marks = [`${CALL_HEADERS.id}: ${meta.causation_id}`, `${CALL_HEADERS.digest}: ${derived_from}`]
  if (include) print(status, ...marks, ...headers, '')
  const body: AsyncIterable<Uint8Array> | [] = response.body ?? []
  for await (const chunk of process.stdout.isTTY ? forTerminal(body) : body)
    if (!process.stdout.write(chunk)) await once(process.stdout, 'drain')
  const address = response.headers.get('location') ?? response.headers.get('outside-location')
  if (!response.ok && !include)
    printError(`The service answered ${status}${address ? `, with the address ${address}` : ''}.`)
}

/** Keeps line breaks and tabs, and ends the text with a line break. */
async function* forTerminal(body: AsyncIterable<Uint8Array> | []): AsyncGenerator<string> {
  const decoder = new TextDecoder()
  let last = '\n'
  for await (const chunk of body) {
    const text = decoder.decode(chunk, { stream: true }).replace(/\r(?=\n|$)/g, '')
    last = text.at(-1) ?? last
    yield text.replace(/[^\n\t]+/g, printable)
  }
  if (last !== '\n') yield '\n'
}
