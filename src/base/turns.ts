/** Runs one piece of work at a time, in the order of asking. One that fails does not hold up the next. */
export class Turns {
  #last: Promise<unknown> = Promise.resolve()

  take<T>(work: () => Promise<T>): Promise<T> {
    const outcome = this.#last.then(work)
    // Only that it is over is kept, so that what it returned can be collected.
    this.#last = outcome.then(Boolean, Boolean)
    return outcome
  }
}
