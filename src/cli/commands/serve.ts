import type { Command } from 'commander'
import { attempt } from '../../base/refusal.js'
import { type Log, logLine } from '../../gateway/log.js'
import { keepHeapSmall } from '../../node/heap.js'
import { folderOf } from '../folder.js'
import { interrupted, printable, withExample } from '../terminal.js'

const log: Log = (...entry) => void process.stdout.write(`${printable(logLine(Date.now(), ...entry))}\n`)

export function addServe(program: Command): void {
  const command = program
    .command('serve')
    .description('run the gateway, logging JSON to standard output; it follows changes to its folder')
    .action(async () => {
      // Whoever reads the log may go away, and relaying must not.
      process.stdout.removeAllListeners('error').on('error', () => undefined)
      keepHeapSmall()
      const stopRequested = interrupted()
      const { Service } = await import('../../node/service.js')
      const service = await Service.open(folderOf(command), log)
      process.on('SIGHUP', () => attempt(() => service.reload()))
      await service.start()
      await stopRequested
      await service.stop()
      log('info', 'stopped')
    })
  withExample(command, 'stampgate serve --dir /etc/stampgate')
}
