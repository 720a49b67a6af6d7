import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import type { RequestTrace, SubjectTrace } from '../../gateway/erasure/data-subjects.js'
import type { Erased } from '../../gateway/erasure/erase.js'
import { withAdmin, withUrlFlag } from '../admin.js'
import { connect } from '../connect.js'
import { namesakeWarnings, subjectLines } from '../data-subjects.js'
import { folderOf } from '../folder.js'
import { asIdentity, asOneSubject } from '../options.js'
import { agrees } from '../prompt.js'
import { print, printable, printError, shellWord, withExample } from '../terminal.js'

interface EraseFlags {
  digest?: string
  origin?: string
  dataSubject?: string
  dryRun?: boolean
  yes?: boolean
  force?: boolean
}

export function addErase(program: Command): void {
  const command = withUrlFlag(program.command('erase'))
    .description('erase one envelope, or all data about one person, here and at other gateways')
    .argument('[message-id]')
    .option('--digest <digest>', 'choose an envelope by digest, if several have that message id; see `stampgate trace`')
    .option('--origin <id>', 'choose an envelope by publisher, if several have used that id or digest', asIdentity)
    .option('--data-subject <id>', 'erase all data about this person, at every gateway that has had any', asOneSubject)
    .option('--dry-run', 'with --data-subject: only show what would be erased')
    .option('--yes', 'with --data-subject: do not ask')
    .option('--force', 'with --data-subject: erase even if this gateway has no data about that person')
    .action(async (message_id: string | undefined, flags: EraseFlags) => {
      const { digest, origin, dataSubject, dryRun } = flags
      if (dataSubject !== undefined && (message_id ?? digest ?? origin) !== undefined)
        throw new Refusal(
          'invalid-field',
          'Give either an envelope or --data-subject. Put an id with a space in quotes.',
        )
      if (dataSubject !== undefined) return eraseSubject(command, flags)
      if (dryRun)
        throw new Refusal('invalid-field', '--dry-run is for --data-subject. Look at an envelope with `trace`.')
      if (message_id === undefined && digest === undefined)
        throw new Refusal('invalid-field', 'Name the envelope by its message id, or with --digest.')
      if (folderOf(command).isHub()) return eraseAsPublisher(command, digest)
      const { erased } = await withAdmin(command, (admin) =>
        admin.json<{ erased: Erased[] }>('POST', 'erase', { message_id, digest, origin }),
      )
      print(...erased.flatMap(linesOf))
      const [passedOn] = erased.filter(({ passed_to }) => passed_to.length > 0)
      const name = (passedOn?.forgotten ? undefined : message_id) ?? passedOn?.digest ?? ''
      if (passedOn) print(`See who has confirmed with \`stampgate trace ${shellWord(name)}\`.`)
    })
  withExample(command, 'stampgate erase 0b0e4f6c-5d1f-4d53-9c58-1f5f0d3b7a21', 'stampgate erase --data-subject P1001')
}

function eraseSubject(command: Command, { dataSubject: data_subject, dryRun, yes, force }: EraseFlags): Promise<void> {
  return withAdmin(command, async (admin) => {
    const ask = (dry_run: boolean): Promise<SubjectTrace & { request?: RequestTrace }> =>
      admin.json('POST', 'data-subjects/erase', {}, { data_subject, dry_run, force })
    const covered = await ask(true)
    print(...subjectLines(covered))
    printError(...(await namesakeWarnings(admin, covered)))
    if (dryRun) return printError('This was a dry run, and nothing was erased.')
    const question = `Erase all data about ${printable(covered.data_subject)}, here and at these peers? This cannot be undone.`
    if (!yes && !(await agrees(question)))
      throw new Refusal('not-confirmed', 'Nothing was erased. To erase without being asked, add --yes.')
    const { request_id, holders = [] } = (await ask(false)).request ?? {}
    print(
      `Erased here. The request id is ${request_id}`,
      ...holders.flatMap(({ peer, via }) => (via ? [] : `  passing it on to ${peer}`)),
      `See who has confirmed with \`stampgate trace ${request_id}\`.`,
    )
  })
}

async function eraseAsPublisher(command: Command, digest?: string): Promise<void> {
  if (!digest) throw new Refusal('invalid-field', 'A hub erases by digest. Give --digest, as `publish` printed it.')
  const answer: Partial<Erased> = await connect(folderOf(command), command.opts()).client.erase(digest)
  // The answer names peers only to a hub that the gateway vouches for.
  print(...linesOf({ already: false, cancelled: [], passed_to: [], ...answer, digest }))
}

function linesOf({ digest, already, cancelled, passed_to, still_held_by = [], forgotten }: Erased): string[] {
  return [
    `${already ? 'Erased already' : 'Erased'}: ${digest}`,
    ...(forgotten
      ? [
          '  it is not on record here, so it is erased only at the peers that have it. A restore may have lost its record',
        ]
      : []),
    ...cancelled.map((peer) => `  cancelled for ${peer}`),
    ...passed_to.map((peer) => `  ${already ? 'passed' : 'passing it'} on to ${peer}`),
    ...(still_held_by.length > 0
      ? [
          `  NOT erased at ${still_held_by.join(', ')}, which had it before this gateway. Ask its publisher to erase it there.`,
        ]
      : []),
  ]
}
