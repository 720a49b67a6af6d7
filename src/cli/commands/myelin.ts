import type { Command } from 'commander'
import { parseJson } from '../../base/json.js'
import { MYELIN_PROFILES } from '../../chain/cards.js'
import {
  cardsFromRegistry,
  type ImportFlags,
  importedCard,
  isForeign,
  registryFor,
} from '../../config/myelin-registry.js'
import { parseFile } from '../../node/files.js'
import { Change } from '../change.js'
import { describeCards } from '../describe-cards.js'
import { folderOf } from '../folder.js'
import { asPlace, asTime, asWord } from '../options.js'
import { plural, print, printError, withExample } from '../terminal.js'

export function addMyelin(program: Command): void {
  const example = 'stampgate myelin import registry.json --location DE --principal acme'
  const myelin = withExample(
    program.command('myelin', { hidden: true }).description('exchange keys with a Myelin hub'),
    example,
  )

  const importing = myelin
    .command('import')
    .description("make cards from a hub's registry file, or bring them up to date")
    .argument('<registry>')
    .requiredOption('--location <place>', 'where these identities sign', asPlace)
    .requiredOption('--principal <name>', 'the principal that they may name as their source')
    .option('--profile <profile>', 'how they sign: v0.8 (the default) or rfc-0004', asWord(MYELIN_PROFILES))
    .option('--network <names>', 'only the identities of these networks, with commas between')
    .action(async (file: string, flags: ImportFlags) => {
      const change = new Change(folderOf(importing))
      const setup = change.folder.setup()
      const listed = parseFile(file, (text) =>
        cardsFromRegistry(parseJson(text).value, flags, (id) => isForeign(setup, id)),
      )
      const cards = listed.map((card) => importedCard(setup.trust.card(card.id), card, Date.now()))
      for (const card of cards) change.putCard(card)
      await change.apply()
      print(`Imported ${plural(cards.length, 'card')}:`, ...describeCards(cards))
      if (cards.some((card) => JSON.stringify(card) !== JSON.stringify(setup.trust.card(card.id))))
        printError('Partners need these too: send them the output of `stampgate card`.')
    })
  withExample(importing, example)

  const exporting = myelin
    .command('export')
    .description("print the entries that a hub's registry needs: the gateways, and the partners' signers")
    .option('--at <time>', 'the keys in use at this time, to prepare a rotation; default: now', asTime)
    .action(({ at = Date.now() }: { at?: number }) => {
      const registry = registryFor(folderOf(exporting).setup(), at)
      process.stdout.write(`${JSON.stringify(registry, null, 2)}\n`)
      printError("Add both lists to the hub's registry, in place of any entries with the same ids.")
    })
  withExample(exporting, 'stampgate myelin export > partners.json')
}
