// Decides which envelopes a client seals and for whom, and opens sealed envelopes with its age keys.

import type { Chunks } from '../base/bytes.js'
import { invalidField, quote, Refusal } from '../base/refusal.js'
import { IDENTITY } from '../chain/identity.js'
import { isCurrent, type Key, type Trust } from '../chain/trust.js'
import { newestBegun, signingKey } from '../chain/whereabouts.js'
import { isPostQuantum, MAX_READERS, readAgeKeys } from '../envelope/age.js'
import { attributesOf } from '../envelope/attributes.js'
import { falseSeal, isSealed, SEALED_FOR } from '../envelope/sealed.js'
import { type Opened, type OpenedFile, openSealed, openSealedFile, seal } from '../envelope/sealing.js'
import { readEnvelope } from '../envelope/stamped/rules.js'
import type { Envelope } from '../envelope/stamped/types.js'
import { released } from '../envelope/unsealed.js'
import { isInside } from '../sovereignty/places.js'
import type { CardSource } from './card-source.js'

export interface SealingOptions {
  /** Our own identity. Needed with `key`, and to seal. */
  id?: string
  /** Seals all that we send: for these readers, unless a draft or a call names others. */
  sealFor?: string[]
  /** Our age key as text, or several after a rotation, or a function that returns the present ones. */
  ageKey?: string | (() => string)
}

export interface Plan {
  envelope: Envelope
  /** `recipients` maps each reader to its age key. */
  sealing?: { origin: string; recipients: Map<string, string> }
}

const VOUCHED_PARENT =
  "The parent is sealed, and a gateway signed it for its publisher. That gateway could have changed the parent's readers, so they are not inherited."
const COPIED_READERS = `The attribute ${SEALED_FOR} seems to be copied from a sealed envelope, and nothing shows who wrote that list of readers.`

export class Sealer {
  constructor(
    private readonly options: SealingOptions,
    private readonly cards: CardSource,
  ) {
    const { sealFor, ageKey } = options
    if (sealFor !== undefined) readReaders(sealFor)
    if (ageKey !== undefined && typeof ageKey !== 'string' && typeof ageKey !== 'function')
      throw invalidField('ageKey', 'must be the text of an age key file, or a function that returns it.')
    this.ageKeys()
  }

  get sealsAll(): boolean {
    return this.options.sealFor !== undefined
  }

  ageKeys(): string[] {
    const { ageKey } = this.options
    return ageKey === undefined ? [] : readAgeKeys(typeof ageKey === 'function' ? String(ageKey()) : ageKey)
  }

  /** The envelope, checked, and sealed if anything asks for that. */
  async prepare(input: Envelope, sealFor?: string[]): Promise<Envelope> {
    const { envelope, sealing } = await this.plan(input, sealFor)
    return sealing ? seal(envelope, sealing.origin, sealing.recipients) : envelope
  }

  /** Checks the envelope, and finds out whether it must be sealed, and for whom. */
  async plan(input: Envelope, sealFor?: string[]): Promise<Plan> {
    const held = released(input)
    const envelope = readEnvelope(held.envelope)
    const named = sealFor === undefined ? held.readers?.named : sealFor
    if (isSealed(envelope)) return { envelope: sealedAlready(envelope, named) }
    const wanted = named === undefined ? (this.options.sealFor ?? held.readers?.inherited) : named
    if (wanted === undefined) {
      if (held.readers) throw readersNeeded(VOUCHED_PARENT)
      // Attributes that were copied from a sealed delivery most likely come with its plaintext.
      if (!envelope.signed_by && attributesOf(envelope)[SEALED_FOR] !== undefined) throw readersNeeded(COPIED_READERS)
      return { envelope }
    }

    const readers = readReaders(wanted)
    if (envelope.signed_by)
      throw new Refusal(
        'seal-required',
        'This envelope is signed, so it can no longer be sealed, and nothing was sent. Publish a derivative of it.',
      )
    if (!envelope.sovereignty)
      throw invalidField(
        'sovereignty',
        'is missing. No label can be applied to a sealed envelope: give its whole policy.',
      )
    const origin = this.#origin()
    return {
      envelope,
      sealing: { origin, recipients: await this.#recipients(readers, envelope.sovereignty.residency) },
    }
  }

  /** Throws unless a reply can be sealed for us, since otherwise a request would run and its answer be lost. */
  async expectReply({ sovereignty }: Envelope): Promise<void> {
    if (this.ageKeys().length === 0)
      throw new Refusal('no-age-key', 'The reply to a sealed call is sealed for the caller. Give your own age key.')
    await this.#recipients([this.#origin()], sovereignty?.residency ?? 'any')
  }

  async open(envelope: Envelope, ageKeys: string[] = this.ageKeys()): Promise<Opened> {
    return openSealed(envelope, required(ageKeys))
  }

  async openFile(envelope: Envelope, chunks: Chunks): Promise<OpenedFile> {
    return openSealedFile(envelope, chunks, required(this.ageKeys()))
  }

  #origin(): string {
    if (this.options.id) return this.options.id
    throw invalidField('id', 'is missing. A sealed payload names its publisher: say who you are, as id or with --as.')
  }

  #recipients(readers: string[], residency: string): Promise<Map<string, string>> {
    return this.cards.withNewest((trust) => {
      const recipients = new Map(readers.map((id) => [id, recipientOf(trust, id, residency)]))
      const [hybrid, classic] = [true, false].map((kind) =>
        readers.find((id) => isPostQuantum(recipients.get(id) as string) === kind),
      )
      if (hybrid && classic)
        throw invalidField(
          'sealFor',
          `has ${hybrid}, whose key is post-quantum, and ${classic}, whose key would undo that. Publish for each apart.`,
        )
      return recipients
    })
  }
}

function required(ageKeys: string[]): string[] {
  if (ageKeys.length > 0) return ageKeys
  throw new Refusal('no-age-key', 'The envelope is sealed. Give your age key, as ageKey or with --age-key.', {
    path: 'payload',
  })
}

function readersNeeded(cause: string): Refusal {
  return new Refusal('seal-required', `${cause} Nothing was sent. Name the readers with sealFor, or --seal-for.`)
}

function sealedAlready(envelope: Envelope, named?: string[]): Envelope {
  // The gateway would refuse it too, but only once it had what may be plaintext.
  const fault = falseSeal(envelope)
  if (fault) throw fault
  if (named !== undefined)
    throw invalidField('sealFor', 'cannot change the readers of a sealed envelope. Publish a derivative of it.')
  return envelope
}

/** An empty list is refused. It may come from a missing setting, and must not cause plaintext to be sent. */
function readReaders(typed: unknown): string[] {
  if (!Array.isArray(typed) || typed.length === 0 || typed.length > MAX_READERS)
    throw invalidField('sealFor', `must be a list of 1 to ${MAX_READERS} identities, such as ['globex.risk'].`)
  const readers = typed.map((each) => String(each).trim().toLowerCase())
  const odd = readers.find((id) => !IDENTITY.test(id))
  if (odd !== undefined) throw invalidField('sealFor', `has ${quote(odd)}, which is no identity. Name each reader.`)
  return [...new Set(readers)].sort()
}

/** The age key to seal for. A reader holds all of its keys, so each current one must lie inside the residency. */
function recipientOf(trust: Trust, id: string, residency: string): string {
  if (!trust.card(id))
    throw new Refusal('unknown-principal', `There is no card for the reader ${id}. Add it to the cards.`)
  const now = Date.now()
  const ageKeys = trust.keys(id).filter((key) => key.ageRecipient)
  if (ageKeys.length === 0)
    throw new Refusal(
      'no-age-key',
      `The card of ${id} has no age key. Its owner makes one with \`stampgate hub init\`.`,
    )
  const chosen = signingKey(ageKeys, now)
  if (!chosen)
    throw (newestBegun(ageKeys, now) as Key).revokedAt === undefined
      ? new Refusal('key-not-valid', `The card of ${id} has no current age key. Get its newest card.`)
      : new Refusal('key-revoked', `The age key of ${id} is revoked. Get its newest card.`)
  const abroad = trust.keys(id).find((key) => isCurrent(key, now) && !isInside(key.location, residency))
  if (abroad)
    throw new Refusal(
      'residency-violation',
      `The envelope must stay inside ${residency}, and ${id} has a key in ${abroad.location}. Leave that reader out.`,
    )
  return chosen.ageRecipient as string
}
