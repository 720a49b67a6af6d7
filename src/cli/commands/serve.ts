import type { Command } from 'commander'
import { type Log, logLine } from '../../gateway/log.js'
import { Folder } from '../../node/folder.js'
import { enlargeBufferPool, keepHeapSmall, optimiseSooner } from '../../node/tuning.js'
import { folderOf } from '../folder.js'
import { asAddress } from '../options.js'
import { interrupted, printable, withExample } from '../terminal.js'

const log: Log = (...entry) => void process.stdout.write(`${printable(logLine(Date.now(), ...entry))}\n`)

export function addServe(program: Command): void {
  const command = program
    .command('serve')
    .description('run the gateway, logging JSON to standard output; it reloads its folder when that changes')
    .option('--listen <host:port>', 'in place of `listen` in stampgate.toml', asAddress)
    .option('--admin-listen <host:port>', 'in place of `admin_listen`', asAddress)
    .option('--behind-proxy', 'allow listening beyond loopback, because a proxy in front ends TLS')
    .action(async (flags: { listen?: string; adminListen?: string; behindProxy?: boolean }) => {
      const given = { listen: flags.listen, admin_listen: flags.adminListen, behind_proxy: flags.behindProxy }
      const overrides = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined))
      // The gateway must keep relaying if the program that reads its log goes away.
      process.stdout.removeAllListeners('error').on('error', () => undefined)
      keepHeapSmall()
      optimiseSooner()
      enlargeBufferPool()
      const stopRequested = interrupted()
      const { Service } = await import('../../node/service.js')
      const service = await Service.open(new Folder(folderOf(command).dir, overrides), log)
      process.on('SIGHUP', () => service.reloadInBackground())
      await service.start()
      await stopRequested
      await service.stop()
      log('info', 'stopped')
    })
  withExample(command, 'stampgate serve --dir /etc/stampgate')
}
