// Pairs each request with its replies, and files a note for each of those envelopes. examine.ts reads the notes.

import { ensure, groupBy } from '../../base/collections.js'
import { WHOLE } from '../../envelope/pieces.js'
import { outcomeOfFailure } from '../../evidence/call-outcome.js'
import type { Call, CallEntry, CallFact, CallNote, FailureEntry, StreamEntry } from '../read/call-facts.js'
import { bucketOf } from '../spill.js'
import { pieceIn, rulings } from './call-rules.js'
import type { Context } from './context.js'
import type { Ledgers } from './ledgers.js'

export function pairCalls({ evidence, ledgers }: Context): void {
  for (const bucket of evidence.calls.buckets) {
    const facts = evidence.calls.read(bucket).filter((fact) => ledgers.isCounted(fact))
    facts.sort((a, b) => a.seq - b.seq)
    for (const own of groupBy(facts, ({ request }) => request).values())
      for (const note of notesOn(own, ledgers)) evidence.callNotes.add(bucketOf(note.digest), note)
  }
}

function notesOn(facts: CallFact[], ledgers: Ledgers): Iterable<CallNote> {
  const entries = facts.filter((fact) => fact.role !== 'failure' && fact.role !== 'stream')
  const failures = facts.filter((fact) => fact.role === 'failure')
  const callEntries = entries.filter(({ isCall }) => isCall)
  if (callEntries.length + failures.length === 0) return []

  const streams = facts.filter((fact) => fact.role === 'stream')
  const call = callOf(callEntries, failures, streams, ledgers)
  const counted = call.reply ?? (call.header || call.failure ? call.request : undefined)
  const notes = new Map<string, CallNote>()
  const noteOn = ({ digest, role }: Pick<CallNote, 'digest' | 'role'>): CallNote =>
    ensure(notes, `${role} ${digest}`, () => {
      const isCounted = digest === counted
      return { digest, role, call, isCounted, handledBy: [], answeredAt: [], uncheckedAt: [], faults: [] }
    })
  const request = noteOn({ digest: call.request, role: 'request' })
  for (const entry of callEntries) noteOn(entry).handledBy.push(entry.gateway)

  const taken = entries.filter(({ type }) => type !== 'refused')
  for (const [gateway, own] of groupBy(taken, (entry) => entry.gateway)) {
    const [requests, replies] = [own.filter(isRequest), own.filter((entry) => !isRequest(entry))]
    const found = new Map(rulings(requests, replies, ledgers))
    for (const [entry, ruling] of found)
      if (ruling === 'cannot-tell') noteOn(entry).uncheckedAt.push(gateway)
      else noteOn(entry).faults.push({ part: entry.part, line: entry.line, fault: ruling })
    if (replies.some((reply) => reply.isCall && typeof found.get(reply) !== 'object')) request.answeredAt.push(gateway)
  }
  return notes.values()
}

/** The gateway nearest to the caller decides the call's outcome. Other gateways can only add why no reply came. */
function callOf(entries: CallEntry[], failures: FailureEntry[], streams: StreamEntry[], ledgers: Ledgers): Call {
  const requests = entries.filter(isRequest).sort((a, b) => a.distance - b.distance)
  const replies = entries.filter((entry) => !isRequest(entry) && entry.type !== 'refused')
  const asked = requests.find(({ type }) => type !== 'refused') ?? requests[0]
  const nearest = asked ?? replies.toSorted((a, b) => b.distance - a.distance)[0] ?? failures[0] ?? entries[0]
  const { request, gateway, at } = nearest as CallFact
  const isHere = (fact: CallFact): boolean => fact.gateway === gateway
  const pieces = new Map(
    replies
      .filter(isHere)
      .toReversed()
      .map((reply) => [pieceIn(reply).index, reply]),
  )
  const furthest = pieces.get([...pieces.keys()].reduce((most, index) => Math.max(most, index), 0))
  const { index, isLast } = furthest ? pieceIn(furthest) : WHOLE
  const streamed = streams.find(isHere)?.size ?? (index > 0 || !isLast ? { pieces: pieces.size } : undefined)
  const tool = requests.find((each) => each.tool)?.tool
  const call = {
    request,
    gateway,
    at,
    reply: furthest?.digest,
    header: asked?.header,
    caller: asked?.origin,
    tool,
    streamed,
  }
  const refusal = asked?.code ? { code: asked.code, by: gateway, leg: 'request' as const } : undefined
  const own = failures.findLast(isHere)?.failure
  // After a timeout, the next gateway's own report says more than the report of the gateway that waited for it.
  const further =
    own?.code === 'call-timeout' && own.leg === 'request'
      ? failures.findLast(({ failure }) => failure.by === own.to)
      : undefined
  const failure = refusal ?? further?.failure ?? own ?? (furthest ? undefined : failures[0]?.failure)
  if (failure) return { ...call, ...outcomeOfFailure(failure, streamed) }
  // An export may begin after the first pieces.
  if (furthest && isLast && Math.max(pieces.size, streamed?.pieces ?? 0) > index) return { ...call, state: 'answered' }
  // A stream that falls silent gets a failure entry, so one without an end is still open as far as the ledger shows.
  const isOver = asked && !furthest && ledgers.covers(gateway, ledgers.dateOf(asked), asked.header.policy.expires_at)
  return { ...call, state: isOver ? 'timed-out' : 'waiting' }
}

function isRequest({ role }: CallEntry): boolean {
  return role === 'request'
}
