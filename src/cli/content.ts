// The payload and the attributes that `publish` and `call` send.

import { open } from 'node:fs/promises'
import { type Command, InvalidArgumentError } from 'commander'
import { Refusal } from '../base/refusal.js'
import type { Attributes } from '../envelope/attributes.js'
import { fileError } from '../node/files.js'
import type { Label } from '../terms/terms.js'
import { asIdentity, commaList, repeated } from './options.js'

export function withAttributeFlag(command: Command): Command {
  return command
    .option('--attribute <name=value>', 'metadata that travels with the envelope; may be repeated', asAttribute)
    .option(
      '--data-subject <id>',
      'the person whom the payload is about, such as P1001 or acme:P1001; may be repeated',
      repeated,
    )
}

export function withSealFlag(command: Command): Command {
  return command.option(
    '--seal-for <identities>',
    'encrypt the payload, so that only these hubs can read it',
    commaList(asIdentity),
  )
}

/** The gateway would refuse the plaintext too, but only after it had seen it. */
export function refusePlaintext(label: Label | undefined, sealFor?: string[]): void {
  if (label?.sealed && !sealFor)
    throw new Refusal(
      'seal-required',
      "The topic's label takes only sealed envelopes. Name the readers with --seal-for.",
    )
}

function asAttribute(text: string, earlier: Attributes = {}): Attributes {
  const equals = text.indexOf('=')
  if (equals < 1) throw new InvalidArgumentError('It must be NAME=VALUE, such as tenant=acme.')
  const name = text.slice(0, equals)
  if (Object.hasOwn(earlier, name)) throw new InvalidArgumentError('That name is given twice. Keep one.')
  return { ...earlier, [name]: text.slice(equals + 1) }
}

/** Runs `use` on a file in the form in which the library reads it best. `-` is standard input. */
export async function withPayloadIn<T>(file: string, use: (payload: unknown) => Promise<T>): Promise<T> {
  if (file === '-') return use(process.stdin)
  const named = (error: unknown): Promise<never> =>
    Promise.reject(error instanceof Refusal ? error : fileError(file, error))
  const handle = await open(file).catch(named)
  try {
    // A pipe, or a file in /proc, has no size.
    const stats = await handle.stat()
    return await use(stats.isFile() && stats.size > 0 ? handle : handle.createReadStream()).catch(named)
  } finally {
    await handle.close()
  }
}
