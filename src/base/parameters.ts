import { clip, invalidField } from './refusal.js'

/** Parses a query. A misspelt or repeated parameter is refused, since ignoring it could widen the request. */
export function readParameters<Name extends string>(
  search: string,
  names: readonly Name[],
): Partial<Record<Name, string>> {
  const found: Partial<Record<Name, string>> = {}
  for (const [given, value] of new URLSearchParams(search)) {
    const name = names.find((each) => each === given)
    if (!name)
      throw invalidField(clip(given), `is not a parameter of this call. It takes ${names.join(', ') || 'none'}.`)
    if (name in found) throw invalidField(name, 'is given twice. Keep one.')
    found[name] = value
  }
  return found
}
