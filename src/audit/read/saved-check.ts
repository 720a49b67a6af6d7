// Envelopes and proofs that were given as files.

import { sha256 } from '#primitives'
import { attempt, Refusal } from '../../base/refusal.js'
import { type Verdict as ChainVerdict, verifyChain } from '../../chain/verify.js'
import { callRoleOf } from '../../envelope/call.js'
import { type Decoded, decode, readTrail, signed } from '../../envelope/decode.js'
import { isFile } from '../../envelope/file.js'
import { FORMATS } from '../../envelope/formats.js'
import { type Trail, wireText } from '../../envelope/message.js'
import { falseSeal, isSealed } from '../../envelope/sealed.js'
import type { Opened } from '../../envelope/sealing.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import type { Proof } from '../../evidence/export.js'
import { checkConfirmations, verifyProof } from '../../evidence/proof.js'
import { loosensParent, type Policy } from '../../sovereignty/policy.js'
import type { Reason, Verdict } from '../finding.js'
import type { Position } from '../spill.js'
import { fileInclusion } from './checkpoint-check.js'
import { fileConfirmation } from './erasure-check.js'
import type { Evidence } from './evidence.js'
import { type Arrival, headerOf, stampsOf, subjectOf } from './facts.js'
import { type OpenFile, PayloadCheck, type SavedPayload } from './payload-check.js'
import { abroadAt, falsePlace, hasNoKeyInside } from './places.js'

/**
 * If stamps sign the content, their proof can be checked only against that content. The audit keeps up to this much of
 * it in memory.
 */
const KEPT_CONTENT_BYTES = 32 * 1_048_576

export interface SavedOptions {
  /** Each last stamp must be addressed to this identity. */
  recipient?: string
  /** Opens a sealed envelope with the auditor's age keys. */
  open?(envelope: Envelope): Promise<Opened>
  openFile?: OpenFile
  /** Each must be the payload of one of the envelopes. */
  payloads?: SavedPayload[]
}

export class SavedCheck {
  readonly payloads: PayloadCheck
  /** In memory, since no content may reach the disk. */
  readonly #contents = new Map<string, string>()
  #contentBytes = 0
  #hasEnvelopes = false

  constructor(
    private readonly evidence: Evidence,
    private readonly options: SavedOptions,
  ) {
    this.payloads = new PayloadCheck(options.payloads ?? [], options.openFile)
    evidence.sql.run('CREATE TABLE saved (digest PRIMARY KEY, policy) WITHOUT ROWID')
    evidence.sql.run('CREATE TABLE saved_replies (request PRIMARY KEY) WITHOUT ROWID')
  }

  /** Returns a promise only if it opens a sealed envelope. */
  envelope(position: Position, read: () => Decoded): Verdict | Promise<Verdict> {
    this.#hasEnvelopes = true
    const message = attempt(() => signed(read()))
    if (message instanceof Refusal) return { authentic: false, fault: message }
    const verdict = verifyChain(message, this.evidence.trust)
    this.evidence.sql.run('INSERT OR IGNORE INTO saved VALUES (?, ?)', message.digest, JSON.stringify(message.policy))
    if (message.derivedFrom && callRoleOf(message) === 'reply')
      this.evidence.sql.run('INSERT OR IGNORE INTO saved_replies VALUES (?)', message.derivedFrom)
    const { signsContent, maySeal } = FORMATS[message.format]
    if (signsContent && verdict.authentic && this.#contentBytes < KEPT_CONTENT_BYTES) {
      const content = message.content().text
      this.#contents.set(message.digest, content)
      this.#contentBytes += content.length
    }
    const { envelope } = message
    const saysSealed = maySeal && isSealed(envelope)
    const sealed = saysSealed && !falseSeal(envelope)
    const conclude = (state: Verdict['sealed'], fault?: Reason, opened?: Uint8Array): Verdict => {
      const found = this.#conclude(position, message, { ...verdict, fault: verdict.fault ?? fault }, { sealed })
      if (!found.fault) this.payloads.offer(message, opened)
      return state && !found.fault ? { ...found, sealed: state } : found
    }
    const { open } = this.options
    if (!open || !saysSealed || isFile(envelope) || !verdict.authentic)
      return conclude(sealed ? { opened: false } : undefined)
    return open(envelope as Envelope).then(
      ({ payload, payload_type }) =>
        conclude({ opened: true, payload_type, bytes: payload.length, sha256: sha256(payload) }, undefined, payload),
      (error: unknown) => (error instanceof Refusal ? conclude(undefined, error) : Promise.reject(error)),
    )
  }

  /** Call this only after every envelope has been read. */
  proof(position: Position, proof: Proof): Verdict {
    const content = this.#policyOf(proof.digest) !== undefined
    const trail = attempt(() => this.#trailOf(proof, content))
    if (trail instanceof Refusal) return { authentic: false, fault: trail }
    const { trust } = this.evidence
    const { receipt, confirmations } = proof
    if (receipt) this.evidence.noteKeys([trust.key(receipt.by, receipt.key_id)])
    const checkpoint = attempt(() => fileInclusion(proof, trail, position, this.evidence))
    if (checkpoint instanceof Refusal) return { authentic: false, fault: checkpoint }
    const cosigners = checkpoint?.cosignings.flatMap(({ by, at, isVouched }) =>
      isVouched ? { key: { owner: by }, at } : [],
    )
    const chain = verifyProof(trail, receipt, trust, cosigners)
    const verdict = { ...this.#conclude(position, trail, chain, { receiptBy: receipt?.by }), checkpoint }
    if (!confirmations || verdict.fault) return { ...verdict, confirms: { receipt_by: receipt?.by, content } }

    const fault = attempt(() => checkConfirmations(trail, confirmations, trust))
    if (fault instanceof Refusal) return { ...verdict, authentic: false, fault }
    for (const each of confirmations) {
      const recorded = { ...position, gateway: trail.hops.at(-1)?.identity ?? '', seq: 0, at: Date.parse(each.at) }
      fileConfirmation(each, confirmations[0]?.by ?? '', recorded, this.evidence)
    }
    return { ...verdict, confirms: { receipt_by: receipt?.by, content, confirmations } }
  }

  #trailOf(proof: Proof, hasContent: boolean): Trail {
    const stated = readTrail(proof, proof.signed_by)
    if (this.#hasEnvelopes && !hasContent && !this.#isRequestOfSaved(stated))
      throw new Refusal(
        'content-mismatch',
        `None of the envelopes given is the one that this proves (${proof.digest}). Give the matching pair.`,
      )
    const { signsContent, title } = FORMATS[proof.format]
    if (!signsContent) return stated
    const content = this.#contents.get(proof.digest)
    if (!content)
      throw new Refusal(
        'content-needed',
        `${title} stamps sign the payload itself. Give the saved envelope together with its proof.`,
      )
    const whole = signed(decode(wireText(content, stated.stampTexts.join(',')), 'json', this.evidence.trust))
    if (whole.headerText === stated.headerText) return whole
    throw new Refusal('digest-mismatch', "The proof's header is not that of its envelope. Get the proof again.")
  }

  /**
   * A call's proof covers the request and the reply, but the caller has only the reply to save. The reply signs its
   * request's digest, so it can stand in for the request. A saved request cannot stand in for the reply.
   */
  #isRequestOfSaved(trail: Trail): boolean {
    const query = 'SELECT 1 FROM saved_replies WHERE request = ?'
    return callRoleOf(trail) === 'request' && this.evidence.sql.first(query, trail.digest) !== undefined
  }

  #conclude(
    position: Position,
    trail: Trail,
    verdict: Pick<ChainVerdict, 'authentic' | 'keys'> & { fault?: Reason },
    { receiptBy, sealed }: { receiptBy?: string; sealed?: boolean },
  ): Verdict {
    const { authentic, keys } = verdict
    const parent = trail.derivedFrom ? this.#policyOf(trail.derivedFrom) : undefined
    const fault =
      verdict.fault ??
      (parent && loosensParent(trail.policy, parent)) ??
      this.#misplaced(trail) ??
      this.#misaddressed(trail, receiptBy)
    const stamps = stampsOf(trail, keys)
    const last = stamps.at(-1)
    const arrival: Arrival = {
      type: 'saved',
      ...position,
      gateway: last?.identity ?? '',
      seq: 0,
      at: last?.at ?? 0,
      digest: trail.digest,
      header: headerOf(trail),
      from: stamps.at(-2)?.identity ?? '',
      place: last?.location,
      stamps,
      releases: [],
      withheld: [],
      authentic,
      sealed,
      fault: fault?.code,
    }
    this.evidence.noteKeys(keys)
    if (last) this.evidence.addArrival(arrival, trail.derivedFrom)
    return { authentic, fault, about: subjectOf(arrival) }
  }

  /** Checks only the last recipient's location. Each earlier recipient stated its own location in the next stamp. */
  #misplaced({ hops, policy }: Trail): Reason | undefined {
    const { identity, to, toLocation, at = 0 } = hops.at(-1) ?? {}
    if (!to || !toLocation) return undefined
    const { trust } = this.evidence
    const { residency } = policy
    const keys = trust.keys(to)
    const abroad = hasNoKeyInside(keys, at, residency) && abroadAt(keys, at, residency)
    const message = `${identity} addressed it to ${to}, which by its card was in ${abroad}, outside the residency ${residency}.`
    const fault: Reason | undefined = abroad
      ? { code: 'residency-violation', message }
      : falsePlace({ peer: to, stated: toLocation, at }, trust, residency)
    return fault && { ...fault, stamp: hops.length - 1 }
  }

  #misaddressed({ hops }: Trail, receiptBy?: string): Reason | undefined {
    const to = hops.at(-1)?.to ?? receiptBy
    const { recipient } = this.options
    if (recipient === undefined || to === recipient) return undefined
    const message = `The last stamp hands it to ${to ?? 'nobody by name'}, not to ${recipient}. Get the copy that was sent there.`
    return { code: 'wrong-recipient', message, stamp: hops.length - 1 }
  }

  #policyOf(digest: string): Policy | undefined {
    const row = this.evidence.sql.first<{ policy: string }>('SELECT policy FROM saved WHERE digest = ?', digest)
    return row && (JSON.parse(row.policy) as Policy)
  }
}
