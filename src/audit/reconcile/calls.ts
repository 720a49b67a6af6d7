// Pairs each request with its replies, and files a note for each of those envelopes. examine.ts reads the notes.
import { ensure, groupBy } from '../../base/collections.js'
import { outcomeOfFailure } from '../../evidence/call-outcome.js'
import type { Call, CallEntry, CallFact, CallNote, FailureEntry } from '../read/call-facts.js'
import { bucketOf } from '../spill.js'
import { rulings } from './call-rules.js'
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
  const entries = facts.filter((fact) => fact.role !== 'failure')
  const failures = facts.filter((fact) => fact.role === 'failure')
  const carried = entries.filter(({ isCall }) => isCall)
  if (carried.length + failures.length === 0) return []

  const call = callOf(carried, failures, ledgers)
  const counted = call.reply ?? (call.header || call.failure ? call.request : undefined)
  const notes = new Map<string, CallNote>()
  const noteOn = ({ digest, role }: Pick<CallNote, 'digest' | 'role'>): CallNote =>
    ensure(notes, `${role} ${digest}`, () => {
      const isCounted = digest === counted
      return { digest, role, call, isCounted, handledBy: [], answeredAt: [], uncheckedAt: [], faults: [] }
    })
  const request = noteOn({ digest: call.request, role: 'request' })
  for (const entry of carried) noteOn(entry).handledBy.push(entry.gateway)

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
function callOf(entries: CallEntry[], failures: FailureEntry[], ledgers: Ledgers): Call {
  const requests = entries.filter(isRequest).sort((a, b) => a.distance - b.distance)
  const replies = entries.filter((entry) => !isRequest(entry) && entry.type !== 'refused')
  const asked = requests.find(({ type }) => type !== 'refused') ?? requests[0]
  const nearest = asked ?? replies.toSorted((a, b) => b.distance - a.distance)[0] ?? failures[0] ?? entries[0]
  const { request, gateway, at } = nearest as CallFact
  const isHere = (fact: CallFact): boolean => fact.gateway === gateway
  const call = {
    request,
    gateway,
    at,
    reply: replies.find(isHere)?.digest,
    header: asked?.header,
    caller: asked?.origin,
  }

  const refusal = asked?.code ? { code: asked.code, by: gateway, leg: 'request' as const } : undefined
  const failure = refusal ?? (failures.find(isHere) ?? (call.reply ? undefined : failures[0]))?.failure
  if (failure) return { ...call, ...outcomeOfFailure(failure) }
  if (call.reply) return { ...call, state: 'answered' }
  const isOver = asked && ledgers.covers(gateway, ledgers.dateOf(asked), asked.header.policy.expires_at)
  return { ...call, state: isOver ? 'timed-out' : 'waiting' }
}

function isRequest({ role }: CallEntry): boolean {
  return role === 'request'
}
