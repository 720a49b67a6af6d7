import type { Command } from 'commander'
import type { Card } from '../../chain/cards.js'
import { fingerprint } from '../../chain/fingerprint.js'
import { ownBundle } from '../../config/partner-cards.js'
import { writeWhole } from '../../node/files.js'
import { folderOf } from '../folder.js'
import { print, printError, withExample } from '../terminal.js'

export function addCard(program: Command): void {
  const command = program
    .command('card')
    .description('write the public cards that a partner needs, and their fingerprint')
    .option('-o, --out <file>', 'default: standard output')
    .action(({ out }: { out?: string }) => {
      const folder = folderOf(command)
      const bundle = folder.isHub() ? [folder.trust().card(folder.hub().id) as Card] : ownBundle(folder.setup())
      const text = `${JSON.stringify(bundle, null, 2)}\n`
      if (out) writeWhole(out, text)
      else process.stdout.write(text)
      const inform = out ? print : printError
      inform(
        `Fingerprint: ${fingerprint(bundle)}`,
        'Send the file by any means, then compare the fingerprint by phone.',
      )
    })
  withExample(command, 'stampgate card --out acme.gateway.card.json')
}
