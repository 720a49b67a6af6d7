import type { Command } from 'commander'
import * as z from 'zod'
import { parseJson } from '../../base/json.js'
import { Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import { type Card, MYELIN_PROFILES, type MyelinProfile, readCard } from '../../chain/cards.js'
import { parseWith } from '../../chain/schema.js'
import type { Setup } from '../../gateway/setup.js'
import { inFile, readText } from '../../node/files.js'
import { Change } from '../change.js'
import { asPlace, asWord, folderOf } from '../options.js'
import { describeCards } from '../partner.js'
import { plural, say, tell, withExample } from '../terminal.js'

const registrySchema = z.object({
  version: z.literal(2),
  identities: z.array(z.object({ id: z.string(), public_key: z.string(), network: z.string().optional() })),
  trusted_hubs: z.array(z.string()).default([]),
})

export interface ImportFlags {
  location: string
  principal: string
  profile?: MyelinProfile
  network?: string
}

export function addMyelin(program: Command): void {
  const example = 'stampgate myelin import registry.json --location DE --principal acme'
  const myelin = withExample(program.command('myelin').description('exchange keys with a Myelin hub'), example)

  const importing = myelin
    .command('import')
    .description("make cards from a hub's registry file")
    .argument('<registry>')
    .requiredOption('--location <place>', 'where these identities sign', asPlace)
    .requiredOption('--principal <name>', 'the principal that they may name as their source')
    .option('--profile <profile>', 'how they sign: v0.8 (the default) or rfc-0004', asWord(MYELIN_PROFILES))
    .option('--network <name>', 'only the identities of this network')
    .action(async (file: string, flags: ImportFlags) => {
      const change = new Change(folderOf(importing))
      const setup = change.folder.setup()
      const text = readText(file)
      const cards = inFile(file, () => cardsFromRegistry(parseJson(text).value, flags, (id) => isGateway(setup, id)))
      for (const card of cards) {
        const known = setup.trust.card(card.id)
        if (known && JSON.stringify(known.keys) !== JSON.stringify(card.keys))
          throw new Refusal(
            'overlap',
            `${card.id} has a different card already, and nothing was imported. Edit that card, or narrow the import with --network.`,
          )
        change.putCard(card)
      }
      await change.apply()
      say(`Imported ${plural(cards.length, 'card')}:`, ...describeCards(cards))
      const networks = new Set(parseWith(registrySchema, JSON.parse(text)).identities.map(({ network }) => network))
      if (!flags.network && networks.size > 1)
        tell(
          `The file lists the networks ${[...networks].join(', ')}, and all may now speak for ${flags.principal}. If that is wrong, delete their cards and use --network.`,
        )
    })
  withExample(importing, example)

  const exporting = myelin
    .command('export')
    .description("print the entries that a hub's registry needs in order to verify the gateways' stamps")
    .action(() => {
      const setup = folderOf(exporting).setup()
      const now = Date.now()
      const identities = setup.trust.cards.flatMap(({ id, keys }) => {
        // A registry has one key for each identity.
        const key = keys.findLast((each) => !each.revoked_at && Date.parse(each.not_before) <= now)
        if (!key || !id.startsWith('did:mf:') || !isGateway(setup, id)) return []
        return [
          {
            id,
            public_key: key.public_key,
            type: 'hub',
            network: id.replace(/^did:mf:(\w+\.)?/, ''),
            created_at: key.not_before,
          },
        ]
      })
      if (identities.length === 0)
        throw new Refusal('wrong-format', 'No gateway here has a did:mf: identity, which carrying Myelin needs.')
      process.stdout.write(`${JSON.stringify({ version: 2, identities, trusted_hubs: [] }, null, 2)}\n`)
      tell(
        "Add these identities to the hub's registry. They need not be trusted hubs: a gateway signs only for itself.",
      )
    })
  withExample(exporting, 'stampgate myelin export > gateways.json')
}

/** `skip` leaves out identities that are not the hub's own, such as the gateways that were exported to it. */
export function cardsFromRegistry(
  value: unknown,
  flags: ImportFlags,
  skip: (id: string) => boolean = () => false,
): Card[] {
  const { identities, trusted_hubs } = parseWith(registrySchema, value)
  const chosen = identities.filter(({ id, network }) => !skip(id) && (flags.network ?? network) === network)
  if (chosen.length === 0)
    throw new Refusal('invalid-field', 'It has no identity to import. Check the file, and --network.')
  return chosen.map(({ id, public_key }) => {
    const key = {
      public_key,
      location: flags.location,
      not_before: isoTime(0),
      myelin_profile: flags.profile ?? 'v0.8',
      myelin_principal: flags.principal,
    }
    const vouching = trusted_hubs.includes(id) && { vouches_for: chosen.map((each) => each.id) }
    return inFile(id, () => readCard({ id, keys: [key], ...vouching }))
  })
}

function isGateway({ id, peers }: Setup, identity: string): boolean {
  return identity === id || (peers.get(identity)?.gateway ?? false)
}
