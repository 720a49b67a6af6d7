import type { Clock } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'

const MAX_SLOTS = 2048
const MAX_WAIT_MS = 20_000

interface Slot {
  committed: Promise<boolean>
  settle(committed: boolean): void
}

/** Lets a link keep several batches in flight. Each batch waits for its predecessor, and fails if that failed. */
export class Sequencer {
  readonly #slots = new Map<string, Map<string, Slot>>()

  constructor(private readonly clock: Clock) {}

  /** `work` must await `turn` before it commits. */
  async run<T>(
    peer: string,
    batch: string | undefined,
    after: string | undefined,
    work: (turn: () => Promise<void>) => Promise<T>,
  ): Promise<T> {
    const own = batch === undefined ? undefined : this.#slot(peer, batch)
    try {
      const result = await work(async () =>
        after === undefined ? undefined : waitFor(this.#slot(peer, after), this.clock),
      )
      own?.settle(true)
      return result
    } finally {
      own?.settle(false)
    }
  }

  /** A slot is created by whichever arrives first: the batch, or its successor. */
  #slot(peer: string, batch: string): Slot {
    const slots = this.#slots.get(peer) ?? new Map<string, Slot>()
    const id = batch.slice(0, 64)
    const slot = slots.get(id) ?? newSlot()
    this.#slots.set(peer, slots.set(id, slot))
    const [oldest = ''] = slots.keys()
    if (slots.size > MAX_SLOTS) slots.delete(oldest)
    return slot
  }
}

function newSlot(): Slot {
  let settle: Slot['settle'] = () => undefined
  const committed = new Promise<boolean>((resolve) => (settle = resolve))
  return { committed, settle }
}

async function waitFor({ committed, settle }: Slot, clock: Clock): Promise<void> {
  const cancel = clock.after(MAX_WAIT_MS, () => settle(false))
  const landed = await committed
  cancel()
  if (!landed) throw new Refusal('out-of-order', 'The batch before this one did not commit. Send both again, in order.')
}
