import type { Command } from 'commander'
import { Refusal } from '../base/refusal.js'
import type { Card } from '../chain/cards.js'
import type { Federation } from '../chain/directory.js'
import { fingerprint } from '../chain/fingerprint.js'
import { agrees } from './prompt.js'
import { print } from './terminal.js'

export interface FingerprintFlags {
  fingerprint?: string
  yes?: boolean
}

export function withFingerprintFlags(command: Command): Command {
  return command
    .option('--fingerprint <text>', 'the fingerprint that your partner read out; it must match')
    .option('--yes', 'trust the file without comparing its fingerprint')
}

/** Throws unless the user has compared the fingerprint of a file, or chosen not to. */
export async function confirmFingerprint(offered: Card[] | Federation, flags: FingerprintFlags): Promise<void> {
  print(`Fingerprint: ${fingerprint(offered)}`)

  const digits = (text: string): string => text.toLowerCase().replace(/[^0-9a-z]/g, '')
  if (flags.fingerprint !== undefined && digits(flags.fingerprint) !== digits(fingerprint(offered)))
    throw new Refusal(
      'fingerprint-mismatch',
      'The fingerprint differs, so this is not the file that your partner made. Nothing was changed.',
    )
  if (flags.yes || flags.fingerprint) return
  if (!process.stdin.isTTY)
    throw new Refusal(
      'not-confirmed',
      'There is no terminal to ask on, and nothing was changed. Pass the fingerprint that your partner read out with --fingerprint, or --yes to trust the file unchecked.',
    )
  if (!(await agrees('Does your partner read out the same fingerprint?')))
    throw new Refusal('not-confirmed', 'Nothing was changed.')
}
