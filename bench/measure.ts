export type Figure = [measure: string, result: string, target?: string, met?: boolean]

export const ROUNDS = 5

export function median(values: number[]): number {
  return percentile(values, 0.5)
}

export function percentile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length * share)] ?? Number.NaN
}

/** Calls a second, over about `ms`. */
export function rate(step: (index: number) => unknown, ms = 700): number {
  const start = performance.now()
  let calls = 0
  while (performance.now() - start < ms) step(calls++)
  return (calls * 1000) / (performance.now() - start)
}

export interface Comparison {
  subject: number
  baseline: number
  ratio: number
}

/** Takes turns between the two, after one turn to warm up, and returns the median of each and of their ratios. */
export async function compare(
  subject: () => number | Promise<number>,
  baseline: () => number | Promise<number>,
  rounds = ROUNDS,
): Promise<Comparison> {
  const pairs: [number, number][] = []
  for (let round = 0; round <= rounds; round++) pairs.push([await subject(), await baseline()])
  pairs.shift()
  return {
    subject: median(pairs.map(([a]) => a)),
    baseline: median(pairs.map(([, b]) => b)),
    ratio: median(pairs.map(([a, b]) => a / b)),
  }
}

export function rates({ subject, baseline, ratio }: Comparison): string {
  return `${ratio.toFixed(2)} (${whole(subject)}/s against ${whole(baseline)}/s)`
}

export function whole(value: number): string {
  return Math.round(value).toLocaleString('en')
}
