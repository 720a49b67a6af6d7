import type { Command } from 'commander'
import { withAdmin, withUrlFlag } from '../admin.js'
import { print, withExample } from '../terminal.js'

export function addClock(program: Command): void {
  const example = 'stampgate clock confirm'
  const clock = withExample(
    program.command('clock').description('confirm the time after the clock has jumped'),
    example,
  )
  const command = withUrlFlag(clock.command('confirm'))
    .description(
      "confirm that the gateway's clock is right; this erases all that has expired, and resets a ledger that is dated in the future",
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
