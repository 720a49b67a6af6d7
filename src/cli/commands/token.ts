import type { Command } from 'commander'
import { signJwt } from '../../chain/jwt.js'
import { currentSigner } from '../../chain/signer.js'
import { peerNamed } from '../../config/setup.js'
import { Change } from '../change.js'
import { folderOf } from '../folder.js'
import { print, printError, withExample } from '../terminal.js'

export function addToken(program: Command): void {
  const command = program
    .command('token')
    .description('print a new token for a peer, which replaces its old one')
    .argument('<peer>')
    .option('--jwt', 'for a hub whose key is in secrets/: print a JWT that lasts five minutes, and change nothing')
    .option('--subscribe-only', 'with --jwt: a JWT that cannot publish, for a browser')
    .action(async (name: string, flags: { jwt?: boolean; subscribeOnly?: boolean }) => {
      const change = new Change(folderOf(command))
      const setup = change.folder.setup()
      const { id } = peerNamed(setup, name)
      if (flags.jwt || flags.subscribeOnly) {
        change.folder.refuseEncryptedKey(id, setup.trust)
        const signer = currentSigner(id, change.folder.privateKeys(), setup.trust, Date.now())
        return print(signJwt(signer, setup.id, flags.subscribeOnly ? 'subscribe' : undefined))
      }
      const { token, token_sha256 } = change.newToken(id)
      change.toml.setInPeer(id, { token_sha256 })
      await change.apply()
      printError(`Any earlier token of ${id} no longer works. This one is kept in ${change.folder.tokenFile(id)}.`)
      print(token)
    })
  withExample(command, 'stampgate token acme.hub')
}
