// Keeps word of an erasure from overtaking the envelope itself. A hub that is told first would keep its copy.

/** The envelopes that one link has handed to its peer, until the peer has answered or the request has failed. */
export class UnderWay {
  readonly #requests = new Map<Promise<unknown>, { digest: string }[]>()

  add(envelopes: { digest: string }[], request: Promise<unknown>): void {
    const ended: Promise<unknown> = request.catch(() => undefined).finally(() => this.#requests.delete(ended))
    this.#requests.set(ended, envelopes)
  }

  /** Resolves once none of these is under way any more. */
  async ended(digests: string[]): Promise<void> {
    const wanted = new Set(digests)
    const requests = [...this.#requests].filter(([, envelopes]) => envelopes.some(({ digest }) => wanted.has(digest)))
    await Promise.all(requests.map(([ended]) => ended))
  }
}
