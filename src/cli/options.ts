// Flags that several commands share, and how their values are read.

import { readFileSync } from 'node:fs'
import { type Command, InvalidArgumentError, Option } from 'commander'
import type * as z from 'zod'
import type { Period } from '../audit/period.js'
import { parseDuration } from '../base/quantities.js'
import { attempt, Refusal } from '../base/refusal.js'
import { parseTime } from '../base/time.js'
import {
  parseWith,
  typedIdentity,
  typedIdentityPattern,
  typedPlace,
  typedResidency,
  typedWord,
} from '../chain/schema.js'
import { NOT_AN_ADDRESS, parseAddress } from '../config/schema.js'
import { CALL_SECONDS } from '../envelope/call.js'
import { isPattern, NOT_A_PATTERN } from '../envelope/topic.js'
import { CLASSIFICATIONS, MODEL_CLASSES, readSovereignty, type Sovereignty } from '../sovereignty/policy.js'

export const PACKAGE_ROOT = new URL('../../', import.meta.url)
export const { version: VERSION } = JSON.parse(readFileSync(new URL('package.json', PACKAGE_ROOT), 'utf8')) as {
  version: string
}

export function reader<T>(schema: z.ZodType<T>): (text: string) => T {
  return (text) => {
    const value = attempt(() => parseWith(schema, text))
    if (value instanceof Refusal) throw new InvalidArgumentError(value.message)
    return value
  }
}

export const asIdentity = reader(typedIdentity)
export const asPlace = reader(typedPlace)
export const asResidency = reader(typedResidency)

export function asAddress(text: string): string {
  if (!parseAddress(text)) throw new InvalidArgumentError(`It ${NOT_AN_ADDRESS}`)
  return text
}

export function asWord<const Words extends readonly string[]>(words: Words): (text: string) => Words[number] {
  return reader(typedWord(words))
}

/** Reads a flag that may be repeated. */
export function repeated(value: string, earlier: string[] = []): string[] {
  return [...earlier, value]
}

/** Reads a list, given with commas or by repeating the flag. */
export function commaList(read: (text: string) => string | []): (text: string, earlier?: string[]) => string[] {
  return (text, earlier = []) => [...earlier, ...text.split(',').flatMap((item) => read(item))]
}

/** The same, where empty items are dropped. */
function asList(read: (text: string) => string): ReturnType<typeof commaList> {
  return commaList((item) => (item.trim() ? read(item) : []))
}

export const asIdentityPatterns = asList(reader(typedIdentityPattern))

export const asTopicPatterns = asList((text) => {
  if (!isPattern(text.trim())) throw new InvalidArgumentError(`A pattern ${NOT_A_PATTERN}`)
  if (/(^|\.)[#+]$/.test(text))
    throw new InvalidArgumentError('The wildcards here are * for one token and > for the rest.')
  return text.trim()
})

export function asCount(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('It must be a whole number from 1.')
  return Number(text)
}

function durationReader(bareSeconds: boolean): (text: string) => number {
  return (text) => {
    const seconds = parseDuration(text, bareSeconds)
    if (typeof seconds === 'string') throw new InvalidArgumentError(`It ${seconds}`)
    return seconds
  }
}

/** A duration with its unit, in seconds. */
export const asSeconds = durationReader(false)

/** The same, where a bare number is seconds too. */
export const asTtl = durationReader(true)

const DAY = /^\d{4}-\d\d-\d\d$/

/** A time with its zone, or the start of a day in UTC. */
export function asTime(text: string): number {
  const typed = text.trim().toUpperCase().replace(' ', 'T')
  const time = parseTime(DAY.test(typed) ? `${typed}T00:00:00Z` : typed.replace(/(T\d\d:\d\d)(?!:)/, '$1:00'))
  if (Number.isNaN(time))
    throw new InvalidArgumentError(
      'It must be a real day such as 2026-12-31, or a time with its zone such as 2026-12-31T09:30:00Z.',
    )
  return time
}

/** Reads the end of a period. A day without a time means the end of that day. */
function asEndTime(text: string): number {
  return asTime(text) + (DAY.test(text.trim()) ? 86_400_000 : 0)
}

/** A month or a quarter in UTC. */
export function asPeriod(text: string): Period {
  const typed = text.trim().toLowerCase()
  const months = (year: number, first: number, count: number): Period => ({
    since: Date.UTC(year, first),
    until: Date.UTC(year, first + count),
  })
  const today = new Date(Date.now())
  if (typed === 'last-month') return months(today.getUTCFullYear(), today.getUTCMonth() - 1, 1)
  const [, year, month, quarter] = /^([12]\d{3})-(?:(0[1-9]|1[0-2])|q([1-4]))$/.exec(typed) ?? []
  if (month) return months(Number(year), Number(month) - 1, 1)
  if (quarter) return months(Number(year), 3 * (Number(quarter) - 1), 3)
  throw new InvalidArgumentError('It must be a month such as 2026-09, a quarter such as 2026-Q3, or last-month.')
}

/** The command's action gets `since` and `until`, whichever flags were given. */
export function withPeriodFlags(command: Command): Command {
  const period = new Option('--period <period>', 'a month or a quarter in UTC: 2026-09, 2026-Q3 or last-month')
  return command
    .addOption(period.argParser(asPeriod).conflicts(['since', 'until']))
    .option('--since <time>', 'the period begins with this day, or at this time', asTime)
    .option('--until <time>', 'the period ends with this day, or before this time', asEndTime)
    .hook('preAction', () => {
      for (const [name, time] of Object.entries(command.getOptionValue('period') ?? {}))
        command.setOptionValue(name, time)
    })
}

export interface PolicyFlags {
  classification?: string
  residency?: string
  modelClass?: string
  ttl?: number
}

export function withPolicyFlags(command: Command): Command {
  return withHandlingFlags(command).option(
    '--ttl <duration>',
    'how long it may exist: seconds, or a duration such as 15m, 12h or 7d',
    asTtl,
  )
}

/** A policy without its ttl. */
export function withHandlingFlags(command: Command): Command {
  return command
    .option('--classification <level>', `how sensitive it is: ${CLASSIFICATIONS.join(', ')}`, asWord(CLASSIFICATIONS))
    .option(
      '--residency <places>',
      'where it may be: a country code such as DE, or EU, EEA or any; or several, as in CH,EU',
      asOneResidency,
    )
    .option('--model-class <class>', `which AI models may read it: ${MODEL_CLASSES.join(', ')}`, asWord(MODEL_CLASSES))
}

/** `publish` takes several, so a user may expect the same here, and the earlier ones would be dropped in silence. */
export function asOneSubject(text: string, earlier?: string): string {
  if (earlier !== undefined) throw new InvalidArgumentError('It is given twice. Run the command once for each person.')
  return text
}

function asOneResidency(text: string, earlier?: string): string {
  if (earlier !== undefined) throw new InvalidArgumentError('It is given twice. Join places with a comma, as in CH,EU.')
  return asResidency(text)
}

/** The policy that the flags give, with a label filling in the rest. Undefined if there is neither. */
export function policyFrom(flags: PolicyFlags, label?: Sovereignty): Sovereignty | undefined {
  const block = {
    classification: flags.classification ?? label?.classification,
    residency: flags.residency ?? label?.residency,
    model_class: flags.modelClass ?? label?.model_class,
    ttl_seconds: flags.ttl ?? label?.ttl_seconds,
  }
  const given = Object.values(block).filter((value) => value !== undefined).length
  if (given > 0 && given < 4) throw needsPolicy()
  return given === 0 ? undefined : readSovereignty(block, true)
}

/** The same for a call, whose ttl is its timeout and has a default. */
export function callPolicyFrom(flags: PolicyFlags, label?: Sovereignty): Sovereignty {
  if (!label && !(flags.classification && flags.residency && flags.modelClass))
    throw new Refusal(
      'invalid-field',
      'No label in this folder matches the topic, so the call needs a policy. Give all of --classification, --residency and --model-class, or see `stampgate label add --help`.',
    )
  const ttl = flags.ttl ?? Math.min(CALL_SECONDS.usual, label?.ttl_seconds ?? CALL_SECONDS.usual)
  return policyFrom({ ...flags, ttl }, label) as Sovereignty
}

export function needsPolicy(): Refusal {
  return new Refusal(
    'invalid-field',
    'No label in this folder matches the topic, so the envelope needs a policy. Give all of --classification, --residency, --model-class and --ttl, or see `stampgate label add --help`.',
  )
}

export function withWebhookFlags(command: Command): Command {
  return command
    .option('--webhook-format <format>', 'envelope (the default), or cloudevents for the payload itself')
    .option(
      '--webhook-secret-file <file>',
      'add a Standard Webhooks signature to each request, with the whsec_ secret in this file',
    )
    .option(
      '--webhook-concurrency <count>',
      'how many partition keys or topics may be sent in parallel; default: 1',
      asCount,
    )
    .option(
      '--webhook-max-attempts <count>',
      'park an envelope after this many failed attempts; default: 0, for no limit',
      (text) => (text === '0' ? 0 : asCount(text)),
    )
}
