import { closest, distance } from 'fastest-levenshtein'
import { clip } from './refusal.js'

/** "Did you mean …?", if `typed` is one or two edits away from a choice, or is a prefix of exactly one choice. */
export function didYouMean(typed: string, choices: readonly string[]): string | undefined {
  if (choices.length === 0) return undefined
  const word = clip(typed)
  const nearest = closest(word, choices)
  const isNear = distance(word, nearest) <= Math.min(2, word.length / 2, nearest.length / 2)
  const longer = word.length >= 3 ? choices.filter((choice) => choice.startsWith(word)) : []
  const meant = isNear ? nearest : longer.length === 1 && longer[0]
  return meant ? `Did you mean ${meant}?` : undefined
}
