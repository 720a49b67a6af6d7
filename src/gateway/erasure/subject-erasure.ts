// Carries out a request to erase a data subject in one shard.
//
// 1. A record bars the envelopes that the request covers. It has the request id as its digest, so it gets notices and
//    confirmations like the record of one envelope.
// 2. A sweep erases each covered envelope in the usual way, which also reaches partners and hubs that know nothing of
//    data subjects.
// 3. Each peer that has had data about the person is sent a notice of the request.

import { Refusal } from '../../base/refusal.js'
import type { Operator } from '../../evidence/operator.js'
import type { Disclosure, SubjectRequest } from '../../evidence/subject-request.js'
import type { About, Exchange, SubjectRecord } from '../../store/records.js'
import { isAccepted, isSubjectRecord } from '../../store/records.js'
import { endUploads, type FileNote, noteOfFile } from '../commit/files.js'
import type { Transaction } from '../commit/transaction.js'
import { subscriptionsOf } from '../consumers/consumers.js'
import { bar, erase } from './erase.js'
import { forgottenPeers, UNKNOWN_TOPIC } from './forgotten.js'
import { addNotice, erasureIn } from './notices.js'
import {
  combined,
  covers,
  ENVELOPES_PER_STEP,
  exchangesOf,
  exchangeWith,
  isTakenOver,
  nameOfSubject,
  notedExchanges,
  requestsAbout,
  uploadsAbout,
} from './subject-index.js'
import { encryptDisclosure, hashOfSubject, requireSameKey } from './subject-key.js'

export interface SubjectTask {
  request: SubjectRequest
  disclosure: Disclosure
  /** The partner that passed the request on, or this gateway. */
  by: string
  operator?: Operator
  /** The request was first made in a history that the store has lost. */
  again?: true
  /** From the journal: the peers that were told then. No others can have been forgotten. */
  passedTo?: string[]
}

/** The transaction must have looked up the request id. */
export function recordOfRequest(tx: Transaction, requestId: string): SubjectRecord | undefined {
  return tx.withDigest(requestId).find(isSubjectRecord)
}

/** Takes a verified request. The erasure is complete here once `shard.sweeps` is empty. */
export async function eraseSubject(tx: Transaction, task: SubjectTask): Promise<void> {
  requireSameKey(tx)
  const { request, disclosure, by, operator, again, passedTo } = task
  const { digest } = request
  const known = recordOfRequest(tx, digest)
  if (known) return repeat(tx, known, task)
  const hash = hashOfSubject(tx.setup, disclosure.data_subject)
  const until = Date.parse(request.until)
  const subject: SubjectRecord['subject'] = {
    hash,
    until,
    encrypted: encryptDisclosure(tx.setup, digest, disclosure),
    exchanges: await stopUploads(tx, hash, until),
    sweptTo: 0,
    alsoTo: tx.shard.mayLackSubjects && (passedTo ?? (await forgottenPeers(tx))),
  }
  const fields = { digest, messageId: nameOfSubject(hash), topic: UNKNOWN_TOPIC, subject }
  const { id } = await bar(tx, fields, { by, operator, again, subject_request: request })
  tx.shard.subjectsErasedUntil = Math.max(tx.shard.subjectsErasedUntil ?? until, until)
  tx.shard.sweeps = [...(tx.shard.sweeps ?? []), id]
  await sweep(tx)
}

/** Takes one step of the oldest unfinished request. Returns whether any is left. */
export async function sweep(tx: Transaction): Promise<boolean> {
  const [id, ...later] = tx.shard.sweeps ?? []
  if (id === undefined) return false
  const [record] = (await tx.records([id])).filter(isSubjectRecord)
  if (record && (await sweepStep(tx, record))) return true
  tx.change().shard.sweeps = later.length > 0 ? later : undefined
  return later.length > 0
}

/** The requests that bar an envelope. The transaction must have looked up the names of its data subjects. */
export function requestsCovering(tx: Transaction, about?: About): SubjectRecord[] {
  if (!about || about.publishedAt > (tx.shard.subjectsErasedUntil ?? Number.NEGATIVE_INFINITY)) return []
  return about.subjects.flatMap((hash) => requestsAbout(tx, hash)).filter((request) => covers(request, about))
}

export function subjectErased(): Refusal {
  return new Refusal('erased', 'Its data subject has been erased since it was published. Erase your copy too.')
}

export async function erasedUpload(tx: Transaction, id: string): Promise<Refusal | undefined> {
  return (await tx.note<FileNote>(noteOfFile(id))) === 'erased' ? subjectErased() : undefined
}

/** An envelope that was on its way shows that its sender has data about the person, and needs the request too. */
export async function tellLateSender(tx: Transaction, sender: string, topic: string, about: About): Promise<void> {
  for (const record of requestsCovering(tx, about)) {
    const { exchanges, sweptTo } = record.subject
    if (untold(tx, record, [sender]).length === 0) continue
    revise(tx, record, { exchanges: combined([...exchanges, exchangeWith(sender, 'sender', topic, about)]) })
    if (sweptTo === undefined) await tell(tx, record, [sender])
  }
}

/**
 * Ends the uploads that a request covers, and returns who was sending them. A file that arrives in one request is dated
 * only when it is complete, so the request would not bar it. Its upload is marked instead, and ends with that refusal.
 */
async function stopUploads(tx: Transaction, hash: string, until: number): Promise<Exchange[]> {
  const covered = (await uploadsAbout(tx, hash)).filter(({ exchange }) => exchange.publishedAt <= until)
  for (const { upload } of covered)
    if (upload.isStream) tx.change().notes.set(noteOfFile(upload.id), 'erased' satisfies FileNote)
    else endUploads(tx, ({ id }) => id === upload.id)
  return covered.map(({ exchange }) => exchange)
}

/** Returns whether more envelopes follow. */
async function sweepStep(tx: Transaction, record: SubjectRecord): Promise<boolean> {
  const { hash, sweptTo: after = 0, alsoTo = [] } = record.subject
  const { subjectRequest, operator, again } = erasureIn(tx, record)
  await tx.lookUp([{ messageIds: [record.messageId] }])
  const { records, isEnd } = await tx.recordsAbout(hash, { after, most: ENVELOPES_PER_STEP })
  const covered = records.filter(({ about }) => about && covers(record, about) && !isTakenOver(tx, hash, about))
  const exchanges = [...record.subject.exchanges, ...(await exchangesOf(tx, covered))]
  const requester = { by: subjectRequest?.by as string, operator, subject_request: subjectRequest, again }
  for (const each of covered) if (isAccepted(each) && !each.erasure) await erase(tx, each, requester)
  if (!isEnd) {
    revise(tx, record, { exchanges: combined(exchanges), sweptTo: records.at(-1)?.id })
    return true
  }
  const all = combined([...exchanges, ...(await takeOver(tx, record))]).filter((each) => !wasNeverSent(tx, each))
  const peers = untold(tx, record, [...all.map(({ peer }) => peer), ...alsoTo])
  revise(tx, record, {
    exchanges: all.filter(({ peer }) => peers.includes(peer)),
    sweptTo: undefined,
    alsoTo: undefined,
  })
  // A confirmation gives this time, at which the ledger must have an entry.
  tx.edit(record).erasure = { ...erasureIn(tx, record), at: tx.now, unsure: tx.shard.mayLackSubjects }
  await tell(tx, record, peers)
  return false
}

/**
 * Whether the data was only queued for a partner, which the request would show the id for the first time. A store that
 * began under release 0.2.0 did not note what it sent, so it rules nothing out.
 */
function wasNeverSent(tx: Transaction, { peer, role }: Exchange): boolean {
  const isPartner = Boolean(tx.setup.peers.get(peer)?.gateway)
  return role === 'possible-recipient' && isPartner && !tx.peer(peer).wasSentSubjects && !tx.shard.subjectsSince
}

/** Takes the covered exchanges from the person's note, and those that an earlier request still waits for. */
async function takeOver(tx: Transaction, record: SubjectRecord): Promise<Exchange[]> {
  const { hash, until } = record.subject
  const noted = await notedExchanges(tx, hash)
  const later = noted.filter(({ last }) => last > until)
  if (later.length < noted.length) tx.change().notes.set(nameOfSubject(hash), later.length > 0 ? later : undefined)
  const previous = requestsAbout(tx, hash).findLast(({ id }) => id < record.id)
  return [...noted.filter((exchange) => covers(record, exchange)), ...(previous?.subject.exchanges ?? [])]
}

async function repeat(tx: Transaction, record: SubjectRecord, { request, passedTo }: SubjectTask): Promise<void> {
  const erasure = erasureIn(tx, record)
  const { key_id, at = '' } = erasure.subjectRequest ?? {}
  // The requester signs with its newest key, and the next gateway may have revoked the old one.
  if (request.key_id !== key_id && request.at > at) tx.edit(record).erasure = { ...erasure, subjectRequest: request }
  if (!tx.shard.mayLackSubjects) return
  // The gateway may have answered before it knew that it had lost history.
  const wasUnaware = !erasure.unsure && erasure.at >= (tx.shard.recovery?.since ?? 0)
  const peers = untold(tx, record, passedTo ?? (wasUnaware ? await forgottenPeers(tx) : []))
  if (peers.length === 0) return
  const { sweptTo, alsoTo = [] } = record.subject
  if (sweptTo === undefined) await tell(tx, record, peers)
  else revise(tx, record, { alsoTo: [...new Set([...alsoTo, ...peers])] })
}

/** Those of the peers that have no notice yet, and that did not send the request here. */
function untold(tx: Transaction, record: SubjectRecord, peers: string[]): string[] {
  const { gateways, hubs, by, subjectRequest } = erasureIn(tx, record)
  const told = [...gateways, ...hubs, by, subjectRequest?.by]
  return [...new Set(peers)].filter((peer) => !told.includes(peer))
}

/** The store does not remember which of a hub's subscriptions had the data, so each of them is told. */
async function tell(tx: Transaction, record: SubjectRecord, passed_to: string[]): Promise<void> {
  const { by, operator, again, subjectRequest: subject_request } = erasureIn(tx, record)
  tx.append('erasure-asked', { digest: record.digest, by, operator, again, subject_request, passed_to })
  for (const peer of passed_to) addNotice(tx, record, peer, await subscriptionsOf(tx, peer))
  tx.unjournaled.add(record.id)
}

function revise(tx: Transaction, record: SubjectRecord, change: Partial<SubjectRecord['subject']>): void {
  const edited = tx.edit(record)
  edited.subject = { ...edited.subject, ...change }
}
