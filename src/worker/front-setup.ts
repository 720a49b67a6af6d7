// The front Worker checks JWTs, so it needs the keys that the objects have taken from signed documents.

import { Trust } from '../chain/trust.js'
import { followsOthers } from '../config/followed.js'
import type { Setup } from '../config/setup.js'
import type { Gateway } from '../gateway/gateway.js'
import type { Deployment } from './deployment.js'

/** An object checks the sender of each envelope again, against what it holds at that moment. */
const FRESH_MS = 1000

export class FrontSetup {
  setup: Setup
  readonly gateway: Gateway
  readonly #followsOthers: boolean
  #tag?: string
  #askedAt = Number.NEGATIVE_INFINITY

  constructor(readonly deployment: Deployment) {
    this.setup = deployment.setup
    this.gateway = deployment.gateway(() => this.setup)
    this.#followsOthers = followsOthers(deployment.setup)
  }

  /**
   * In a Worker, one request cannot await another's promise, so each request fetches the cards itself. A hub's token
   * needs no card.
   */
  async refreshFor({ headers }: Request, path: string): Promise<void> {
    if (!/^\/(admin|console|metrics)/.test(path) && !/^Bearer +ey/i.test(headers.get('authorization') ?? '')) return
    const { clock, setup: base } = this.deployment
    const now = clock.now()
    if (!this.#followsOthers || Math.abs(now - this.#askedAt) < FRESH_MS) return
    const news = await this.gateway.shard(0).documents.inForce(this.#tag)
    this.#askedAt = now
    if (!news) return
    this.setup = base.with(new Trust(news.cards), news.removed, now)
    this.#tag = news.tag
  }

  /** Call after a request that may have brought a new document. */
  expire(): void {
    this.#askedAt = Number.NEGATIVE_INFINITY
  }
}
