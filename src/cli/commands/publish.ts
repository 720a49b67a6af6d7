import { createReadStream } from 'node:fs'
import { Readable } from 'node:stream'
import type { Command } from 'commander'
import { describeDuration } from '../../base/quantities.js'
import { Refusal } from '../../base/refusal.js'
import { readAtMost } from '../../client/http.js'
import { tooLarge } from '../../envelope/decode.js'
import { MAX_PAYLOAD_BYTES } from '../../envelope/stamped/types.js'
import { queryInTopic } from '../../terms/slips.js'
import { labelFor } from '../../terms/terms.js'
import { type ConnectFlags, connect, withConnectFlags } from '../connect.js'
import { folderOf } from '../folder.js'
import { needsPolicy, type PolicyFlags, policyFrom, withPolicyFlags } from '../options.js'
import { print, withExample } from '../terminal.js'

interface PublishFlags extends ConnectFlags, PolicyFlags {
  file?: string
  payloadType?: string
  messageId?: string
  json?: boolean
}

export function addPublish(program: Command): void {
  const command = program
    .command('publish')
    .description('publish one envelope, signed if you have a key')
    .argument('<topic>', 'such as trades.executed')
    .argument('[payload]', 'text; default: --file, or standard input')
    .option('--file <file>', 'read the payload from a file')
    .option('--payload-type <type>', 'default: text/plain for text, application/octet-stream for a file')
    .option('--message-id <id>', 'an id not used before; default: a new UUID')
    .option('--json', 'print the result, the envelope and the receipt as JSON')
    .action(async (topic: string, text: string | undefined, flags: PublishFlags) => {
      const { client, peer, signs } = connect(folderOf(command), flags)
      const misplaced =
        !(flags.classification && flags.residency && flags.modelClass && flags.ttl) && queryInTopic(topic)
      if (misplaced) throw misplaced
      const sovereignty = policyFrom(flags, peer && labelFor(peer, topic))
      if (!sovereignty && (signs || peer)) throw needsPolicy()
      if (text !== undefined && flags.file)
        throw new Refusal('invalid-field', 'There is both a payload and --file. Give one.')
      const payload = text ?? (await readPayload(flags.file))
      const draft = {
        topic,
        payload,
        payload_type: flags.payloadType,
        sovereignty,
        meta: { message_id: flags.messageId, publisher_instance_id: peer?.id },
      }
      const result = await client.publish(draft)
      if (flags.json) return print(JSON.stringify(result))
      print(
        `${result.status} ${result.envelope.meta.message_id}`,
        `  digest ${result.digest}`,
        ...(sovereignty ? [`  expires in ${describeDuration(sovereignty.ttl_seconds)}`] : []),
        ...(result.released ?? []).map((to) => `  released to ${to}`),
        ...(result.withheld ?? []).map(({ peer: to, code }) => `  withheld from ${to}: ${code}`),
      )
    })
  withExample(
    withConnectFlags(withPolicyFlags(command)),
    `stampgate publish trades.executed '{"quantity":250}' --classification internal --residency EU --model-class frontier-ok --ttl 1h`,
  )
}

async function readPayload(file = '-'): Promise<Uint8Array> {
  if (file === '-' && process.stdin.isTTY)
    throw new Refusal('invalid-field', 'There is no payload. Give it after the topic, or with --file.')
  const stream = file === '-' ? process.stdin : createReadStream(file)
  const bytes = await readAtMost(Readable.toWeb(stream) as ReadableStream<Uint8Array>, MAX_PAYLOAD_BYTES).finally(() =>
    stream.destroy(),
  )
  if (!bytes) throw tooLarge(MAX_PAYLOAD_BYTES)
  return bytes
}
