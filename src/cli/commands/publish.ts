import { existsSync } from 'node:fs'
import { basename } from 'node:path'
import type { Command } from 'commander'
import { describeDuration } from '../../base/quantities.js'
import { Refusal } from '../../base/refusal.js'
import type { Published } from '../../client/client.js'
import type { Attributes } from '../../envelope/attributes.js'
import { isFile } from '../../envelope/file.js'
import { queryInTopic } from '../../terms/slips.js'
import { labelFor } from '../../terms/terms.js'
import { type ConnectFlags, connect, withConnectFlags } from '../connect.js'
import { refusePlaintext, withAttributeFlag, withPayloadIn, withSealFlag } from '../content.js'
import { folderOf } from '../folder.js'
import { needsPolicy, type PolicyFlags, policyFrom, withPolicyFlags } from '../options.js'
import { withUploadProgress } from '../progress.js'
import { print, printError, withExample } from '../terminal.js'

interface PublishFlags extends ConnectFlags, PolicyFlags {
  file?: string
  name?: string
  payloadType?: string
  messageId?: string
  attribute?: Attributes
  dataSubject?: string[]
  sealFor?: string[]
  json?: boolean
}

export function addPublish(program: Command): void {
  const command = program
    .command('publish')
    .description('publish one message in an envelope, which is signed if you have a key')
    .argument('<topic>', 'such as trades.executed')
    .argument('[payload]', 'text; default: --file, or standard input')
    .option('--file <file>', 'read the payload from a file of any size; a broken upload resumes')
    .option('--name <name>', "the name that recipients see for a payload over 1 MiB; default: the file's")
    .option('--payload-type <type>', 'default: text/plain for text, application/octet-stream for a file')
    .option('--message-id <id>', 'an id not used before; default: a new UUID')
    .option('--json', 'print the result, the envelope and the receipt as JSON')
    .action(async (topic: string, text: string | undefined, flags: PublishFlags) => {
      const { client, peer, signs } = connect(folderOf(command), flags)
      const misplaced =
        !(flags.classification && flags.residency && flags.modelClass && flags.ttl) && queryInTopic(topic)
      if (misplaced) throw misplaced
      const label = peer && labelFor(peer, topic)
      refusePlaintext(label, flags.sealFor)
      const sovereignty = policyFrom(flags, label)
      if (!sovereignty && (signs || peer || flags.sealFor)) throw needsPolicy()
      if (text !== undefined && flags.file)
        throw new Refusal('invalid-field', 'There is both a payload and --file. Give one.')
      const { file = '-' } = flags
      if (text === undefined && file === '-' && process.stdin.isTTY)
        throw new Refusal('invalid-field', 'There is no payload. Give it after the topic, or with --file.')
      const draft = {
        topic,
        payload_type: flags.payloadType,
        sovereignty,
        attributes: flags.attribute,
        dataSubject: flags.dataSubject,
        sealFor: flags.sealFor,
        meta: { message_id: flags.messageId, publisher_instance_id: peer?.id },
      }
      const name = flags.name ?? (file === '-' ? undefined : basename(file))
      const send = (payload: unknown): Promise<Published> =>
        withUploadProgress((watchers) => client.publish({ ...draft, payload }, { name, ...watchers }))
      const result = await (text === undefined ? withPayloadIn(file, send) : send(text)).catch(explainConflict)
      if (text && existsSync(text)) printError(`The payload was the text "${text}". To send that file, use --file.`)
      if (flags.name !== undefined && !isFile(result.envelope))
        printError('A payload of up to 1 MiB has no name, so --name was not sent. Use --attribute to name any payload.')
      if (flags.json) return print(JSON.stringify(result))
      print(
        `${result.status} ${result.envelope.meta.message_id}`,
        `  digest ${result.digest}`,
        ...(sovereignty ? [`  expires in ${describeDuration(sovereignty.ttl_seconds)}`] : []),
        ...(flags.sealFor ? [`  sealed for ${flags.sealFor.join(', ')}`] : []),
        ...(result.released ?? []).map((to) => `  released to ${to}`),
        ...(result.withheld ?? []).map(({ peer: to, code }) => `  withheld from ${to}: ${code}`),
      )
    })
  withExample(
    withConnectFlags(withPolicyFlags(withSealFlag(withAttributeFlag(command)))),
    `stampgate publish trades.executed '{"quantity":250}' --classification internal --residency EU --model-class frontier-ok --ttl 1h`,
    'stampgate publish scans.ct --file scan.dcm --payload-type application/dicom',
  )
}

/** Whoever repeats a command unchanged would not know what "other content" means. */
function explainConflict(error: unknown): never {
  if (!(error instanceof Refusal && error.code === 'id-conflict')) throw error
  throw new Refusal(
    error.code,
    `${error.message} Each run of \`publish\` makes a new envelope, even of the same payload. \`stampgate trace MESSAGE_ID\` shows the earlier one.`,
  )
}
