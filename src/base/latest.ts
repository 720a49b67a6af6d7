/**
 * Coalesces concurrent requests for the same work. Each invocation resolves with the result of a run that began after
 * it. Runs never overlap.
 */
export function latest<T>(work: () => Promise<T>): () => Promise<T> {
  let running: Promise<unknown> = Promise.resolve()
  let next: Promise<T> | undefined
  return () => {
    if (next) return next
    next = running.then(() => {
      next = undefined
      return work()
    })
    running = next.catch(() => undefined)
    return next
  }
}
