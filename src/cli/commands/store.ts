import { existsSync } from 'node:fs'
import type { Command } from 'commander'
import { invalidField, Refusal } from '../../base/refusal.js'
import { readAddress } from '../../store/postgres/address.js'
import { showStoreEvents } from '../admin.js'
import { Change, ensureStoreKey } from '../change.js'
import { folderOf } from '../folder.js'
import { plural, print, withExample } from '../terminal.js'

const EXAMPLE =
  'stampgate store move --to postgres://stampgate@db.acme.example/stampgate --password-file secrets/db.password'

export function addStore(program: Command): void {
  const command = withExample(program.command('store').description('move the store to PostgreSQL'), EXAMPLE)
    .command('move')
    .description("move a stopped gateway's store from data/ to an empty database, and update stampgate.toml")
    .option('--to <url>', 'default: `store` in stampgate.toml')
    .option('--password-file <file>', "the database's password; default: store_password_file, or PGPASSWORD")
    .option('--files <bucket>', 'where replicas will share the files, such as s3://acme-files?region=eu-central-1')
    .action(async ({ to, passwordFile, files }: { to?: string; passwordFile?: string; files?: string }) => {
      const folder = folderOf(command)
      const store = (to ?? folder.config().store ?? '').trim()
      const address = readAddress(store)
      if (typeof address === 'string') throw invalidField('--to', address)
      if (!existsSync(folder.storeFile(0)))
        throw new Refusal(
          'store-missing',
          `${folder.dataDir} has no store to move. Just set \`store\` in stampgate.toml.`,
        )
      const change = new Change(folder)
      change.toml.setAtTop({
        store,
        store_password_file: passwordFile && folder.settingFor(passwordFile),
        ...(files && { files }),
      })
      const { config } = change.preview()
      ensureStoreKey(folder)

      const { move } = await import('../../node/move.js')
      const loaded = await move(folder, config, showStoreEvents, () => change.apply())
      const { entries = 0, envelopes = 0, unreadable = 0 } = loaded ?? {}
      print(
        loaded
          ? `Moved ${plural(entries, 'ledger entry', 'ledger entries')} and ${plural(envelopes, 'stored envelope')} to ${store}`
          : `The store is at ${store}`,
        ...(unreadable > 0 ? [`${unreadable} more were damaged in ${folder.dataDir}, and are still missing.`] : []),
        `stampgate.toml names it, and the store in ${folder.dataDir}/ can no longer be started.`,
        `Give every replica stampgate.toml, keys/ and secrets/. Without ${folder.storeKeyFile} the content cannot be read.`,
      )
    })
  withExample(command, EXAMPLE)
}
