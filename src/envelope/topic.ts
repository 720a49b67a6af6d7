import { invalidField } from '../base/refusal.js'

const TOPIC = /^[^.*>\p{White_Space}\p{Cc}]+(\.[^.*>\p{White_Space}\p{Cc}]+)*$/u

export const NOT_A_PATTERN = 'must be tokens joined by dots, where * is one whole token and a final > is one or more.'

export function isTopic(text: string): boolean {
  return TOPIC.test(text)
}

export function isPattern(text: string): boolean {
  const tokens = text.split('.')
  return tokens.every(
    (token, index) => token === '*' || (token === '>' && index === tokens.length - 1) || isTopic(token),
  )
}

/** Parses the query parameter `topics`, which lists patterns with commas between them. */
export function readTopicsParameter(text: string | undefined): string[] | undefined {
  const patterns = text?.split(',').map((pattern) => pattern.trim())
  if (patterns && !patterns.every(isPattern)) throw invalidField('topics', NOT_A_PATTERN)
  return patterns
}

/** Whether any pattern matches `topic`. If `topic` is itself a pattern, whether one pattern covers all its topics. */
export function matchesTopic(patterns: readonly string[], topic: string): boolean {
  if (patterns.includes('>') || patterns.includes(topic)) return true
  const tokens = topic.split('.')
  return patterns.some((pattern) => {
    const wanted = pattern.split('.')
    const fits = wanted.at(-1) === '>' ? tokens.length >= wanted.length : tokens.length === wanted.length
    return fits && wanted.every((want, i) => want === '>' || want === tokens[i] || (want === '*' && tokens[i] !== '>'))
  })
}

/** Whether some topic matches both patterns. */
export function patternsOverlap(one: string, other: string): boolean {
  const [a, b] = [one.split('.'), other.split('.')]
  for (let i = 0; i < Math.min(a.length, b.length); i++) {
    if (a[i] === '>' || b[i] === '>') return true
    if (a[i] !== b[i] && a[i] !== '*' && b[i] !== '*') return false
  }
  return a.length === b.length
}

/**
 * Topics that `pattern` matches, with at least one for each combination of `others` that such a topic can match.
 * In the result, the token `*` stands for a token that none of the patterns names.
 */
export function sampleTopics(pattern: string, others: readonly string[]): string[] {
  const tokens = others.map((other) => other.split('.'))
  return samples(pattern.split('.'), tokens).map((sample) => sample.join('.'))
}

function samples([first, ...rest]: string[], others: string[][]): string[][] {
  if (first === undefined) return [[]]
  const heads = others.flatMap(([head]) => (head === undefined || head === '>' ? [] : head))
  if (first === '>') return [...samples(['*'], others), ...(heads.length > 0 ? samples(['*', '>'], others) : [])]
  return (first === '*' ? [...new Set(['*', ...heads])] : [first]).flatMap((token) => {
    const matching = others.filter(([head]) => head === token || head === '*' || head === '>')
    const tails = matching.map((other) => (other[0] === '>' ? other : other.slice(1)))
    return samples(rest, tails).map((sample) => [token, ...sample])
  })
}
