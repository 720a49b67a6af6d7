import type { Command } from 'commander'
import { withAdmin, withUrlFlag } from '../admin.js'
import { print, withExample } from '../terminal.js'

export function addClock(program: Command): void {
  const example = 'stampgate clock confirm'
  const clock = withExample(program.command('clock').description('settle a doubt about the time'), example)
  const command = withUrlFlag(clock.command('confirm'))
    .description(
      "say that the gateway's clock is right: what has expired by it is erased, and a ledger that is ahead is set back",
    )
    .action(async () => {
      const { time, set_back_from } = await withAdmin(command, (admin) =>
        admin.json<{ time: string; set_back_from?: string }>('POST', 'clock/confirm'),
      )
      print(`Confirmed that it is ${time}.`)
      if (set_back_from)
        print(`The ledger was dated up to ${set_back_from}. It has been set back, with an entry that says so.`)
    })
  withExample(command, example)
}
