import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import type { Erased } from '../../gateway/erasure/erase.js'
import { withAdmin, withUrlFlag } from '../admin.js'
import { connect } from '../connect.js'
import { folderOf } from '../folder.js'
import { asIdentity } from '../options.js'
import { print, shellWord, withExample } from '../terminal.js'

export function addErase(program: Command): void {
  const command = withUrlFlag(program.command('erase'))
    .description("erase one envelope's content here, cancel what is undelivered, and have all later holders do so too")
    .argument('[message-id]')
    .option('--digest <digest>', 'which one, where several have that id; see `stampgate trace`')
    .option('--origin <id>', 'whose, where several publishers have used that id or digest', asIdentity)
    .action(async (message_id: string | undefined, { digest, origin }: { digest?: string; origin?: string }) => {
      if (message_id === undefined && digest === undefined)
        throw new Refusal('invalid-field', 'Say which envelope, by its message id or with --digest.')
      if (folderOf(command).isHub()) return eraseAsPublisher(command, digest)
      const { erased } = await withAdmin(command, (admin) =>
        admin.json<{ erased: Erased[] }>('POST', 'erase', { message_id, digest, origin }),
      )
      print(...erased.flatMap(linesOf))
      const [passedOn] = erased.filter(({ passed_to }) => passed_to.length > 0)
      const name = (passedOn?.forgotten ? undefined : message_id) ?? passedOn?.digest ?? ''
      if (passedOn) print(`See who has confirmed with \`stampgate trace ${shellWord(name)}\`.`)
    })
  withExample(command, 'stampgate erase 0b0e4f6c-5d1f-4d53-9c58-1f5f0d3b7a21')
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
      ? [`  NOT erased at ${still_held_by.join(', ')}, which had it before. Ask its publisher to erase it there.`]
      : []),
  ]
}
