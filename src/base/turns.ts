/** A mutex. It runs tasks one at a time, in the order of their arrival. A task that fails does not block the next. */
export class Turns {
  #last: Promise<unknown> = Promise.resolve()

  take<T>(work: () => Promise<T>): Promise<T> {
    const outcome = this.#last.then(work)
    // Keep only the fact that the task has ended, so that its result can be garbage collected.
    this.#last = outcome.then(Boolean, Boolean)
    return outcome
  }
}
