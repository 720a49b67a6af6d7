// An envelope that is to be sealed holds its payload apart until then, so that no encoder can write the plaintext.
import { Refusal } from '../base/refusal.js'
import type { Envelope } from './stamped/types.js'

export class Unsealed {
  readonly #payload?: string

  /** `named` are the readers that the draft gave, and `inherited` those that its parent's publisher has signed for. */
  constructor(
    payload: string | undefined,
    readonly readers: { named?: string[]; inherited?: string[] },
  ) {
    this.#payload = payload
  }

  get payload(): string | undefined {
    return this.#payload
  }

  toJSON(): never {
    throw notSealedYet()
  }
}

type Held = Envelope & { unsealed?: Unsealed }

export function heldForSealing({ payload, ...envelope }: Envelope, readers: Unsealed['readers']): Envelope {
  return { ...envelope, unsealed: new Unsealed(payload, readers) } as Held
}

/** The envelope with its plaintext back in place, and whom it is to be sealed for, if it was held. */
export function released(held: Held): { envelope: Envelope; readers?: Unsealed['readers'] } {
  if (!(held.unsealed instanceof Unsealed)) return { envelope: held }
  const { unsealed, ...envelope } = held
  return { envelope: { payload: unsealed.payload, ...envelope }, readers: unsealed.readers }
}

export function refuseUnsealed(envelope: Envelope): void {
  if ((envelope as Held).unsealed) throw notSealedYet()
}

function notSealedYet(): Refusal {
  return new Refusal(
    'seal-required',
    'This envelope has yet to be sealed. Give it to `client.publish` or `client.seal`.',
  )
}
