// An envelope that awaits sealing keeps its payload in a private field, so that no encoder can write the plaintext.
import { Refusal } from '../base/refusal.js'
import type { Envelope } from './stamped/types.js'

class Unsealed {
  readonly #payload?: string

  /** `named` are the readers that the author listed. `inherited` are those that the parent's publisher signed. */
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

/** Undoes `heldForSealing`: returns the envelope with its plaintext, and its readers if it awaits sealing. */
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
