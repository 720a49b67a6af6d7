/** The value under `key`, which is made first if there is none. */
export function ensure<Key, Value>(map: Map<Key, Value>, key: Key, make: () => Value): Value {
  let value = map.get(key)
  if (value === undefined) {
    value = make()
    map.set(key, value)
  }
  return value
}

/** Adds a value to a set. Returns whether the value is new. */
export function addIfNew<Value>(set: Set<Value>, value: Value): boolean {
  if (set.has(value)) return false
  set.add(value)
  return true
}

/** `Map.groupBy`, which Node 20 lacks. */
export function groupBy<Item, Key>(items: Iterable<Item>, keyOf: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>()
  for (const item of items) ensure(groups, keyOf(item), () => []).push(item)
  return groups
}

/** Splits a list into batches of at most `bytes`. A member larger than that gets its own batch. */
export function inRuns<T>(members: T[], bytes: number, sizeOf: (member: T) => number): T[][] {
  const runs: T[][] = []
  let size = Number.POSITIVE_INFINITY
  for (const member of members) {
    size += sizeOf(member)
    if (size > bytes) {
      runs.push([])
      size = sizeOf(member)
    }
    runs.at(-1)?.push(member)
  }
  return runs
}

export function sum(numbers: Iterable<number>): number {
  let total = 0
  for (const number of numbers) total += number
  return total
}

/**
 * The same as `{ ...base, ...more }`, for code that runs for every envelope. If a spread adds a member, Node 20 makes a
 * new hidden class each time, and every function that reads the object takes its slow path.
 */
export function merged<Base extends object, More extends object = object>(base: Base, more?: More): Base & More {
  return Object.assign({}, base, more as More)
}
