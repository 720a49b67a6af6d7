// What the command prints.
import type { Violation } from './model/history.js'
import { sha256 } from './parties/keys.js'
import type { Outcome } from './simulate.js'

const PROMISES = {
  1: 'Nothing crosses unchecked',
  2: 'Accepted means durable',
  3: 'Every decision leaves evidence',
  4: 'Content is erased on time',
  5: 'Erased stays erased',
  6: 'A call runs at most once',
  7: 'No answer is better than its evidence',
}

const LINES_SHOWN = 60
const DAY_MS = 86_400_000

export function summary({ seed, history, runningMs, faults }: Outcome): string {
  const [first, ...more] = history.violations
  if (first)
    return `Seed ${seed} FAILED. ${describe(first).split('\n')[0]}${more.length > 0 ? ` (and ${more.length} more)` : ''}`
  const counts = `${history.envelopes.length} envelopes, ${sum(Object.values(faults))} faults`
  return `Seed ${seed} passed: ${counts}, ${Math.round(runningMs / 1000)} simulated seconds.`
}

/** A failure's history has the faults, and all that happened to the envelope which the first violation names. */
export function details({ setting, history, ledgers }: Outcome, isVerbose: boolean): string[] {
  const { violations, story } = history
  const subject = /envelope \d+\b/.exec(violations[0]?.text ?? '')?.[0]
  const isRelevant = ({ text, isDetail }: (typeof story)[number]): boolean => {
    const named = /envelope \d+\b/.exec(text)?.[0]
    return named && subject ? named === subject : !isDetail
  }
  const end = story.findIndex(({ text }) => text.startsWith('BROKEN')) + 1
  const shown = isVerbose ? story : withoutRepeats(story.slice(0, end).filter(isRelevant))
  const lines = shown.map(({ at, text }) => `${(at / 1000).toFixed(3).padStart(10)}  ${text}`)
  const skipped = isVerbose ? [] : lines.splice(LINES_SHOWN / 2, Math.max(lines.length - LINES_SHOWN, 0))
  if (skipped.length > 0)
    lines.splice(LINES_SHOWN / 2, 0, `            … ${skipped.length} more, which --verbose shows`)
  return [
    ...setting,
    ...lines,
    ...violations.map(describe),
    ...Object.entries(ledgers).map(([gateway, text]) => `Ledger of ${gateway}: ${sha256(text).toString('hex')}`),
  ]
}

export class Totals {
  readonly failed: number[] = []
  readonly #faults: Record<string, number> = {}
  readonly #sums = { seeds: 0, envelopes: 0, runningMs: 0, suspendedMs: 0, mishaps: 0 }

  add({ seed, history, faults, runningMs, suspendedMs, mishaps }: Outcome): void {
    const counts = { seeds: 1, envelopes: history.envelopes.length, runningMs, suspendedMs, mishaps }
    for (const name of Object.keys(counts) as (keyof typeof counts)[]) this.#sums[name] += counts[name]
    for (const [kind, count] of Object.entries(faults)) this.#faults[kind] = (this.#faults[kind] ?? 0) + count
    if (history.violations.length > 0) this.failed.push(seed)
  }

  lines(): string[] {
    const { seeds, envelopes, runningMs, suspendedMs, mishaps } = this.#sums
    const faults = Object.entries(this.#faults).sort(([, a], [, b]) => b - a)
    const days = (ms: number): string => (ms / DAY_MS).toFixed(2)
    const { user, system } = process.cpuUsage()
    return [
      `${seeds - this.failed.length} of ${seeds} seeds passed, with ${envelopes} envelopes, in ${Math.round((user + system) / 1e6)} s of CPU.`,
      `Simulated days: ${days(runningMs)} running, and ${days(suspendedMs)} with every machine suspended.`,
      `Faults: ${sum(faults.map(([, count]) => count))}, which lost or repeated ${mishaps} packets. ${faults.map(([kind, count]) => `${count} ${kind}`).join(', ')}.`,
    ]
  }
}

/** Of a run of equal lines, such as the retries of one request, it keeps the first and the last. */
function withoutRepeats<Line extends { text: string }>(lines: Line[]): Line[] {
  return lines.filter(({ text }, index) => text !== lines[index - 1]?.text || text !== lines[index + 1]?.text)
}

function describe({ promise, text }: Violation): string {
  return `${PROMISES[promise]}: ${text}`
}

function sum(counts: number[]): number {
  return counts.reduce((total, count) => total + count, 0)
}
