// Answers the audit's three questions. One proven case is enough for a no. A yes needs no failure and no doubt.

import { sum } from '../base/collections.js'
import { number, plural } from '../base/text.js'
import { EVERY_QUESTION, fileAndLine, type Question } from './finding.js'
import { GRACE_MS } from './period.js'
import { ERASURE_WORDS, stillHold } from './reconcile/erasures.js'
import { CALL_WORDS, type CallCounts } from './summary/calls.js'
import type { Summary } from './summary/summary.js'
import type { Tally } from './tally.js'
import { durationInWords, listed } from './words.js'

const WAYS_NAMED = 3

export interface AuditAnswer {
  answer: 'yes' | 'no' | 'not-shown'
  /** The answer in a word or two. It is `Not yet` if a delivery or an erasure is still pending. */
  headline: 'Yes' | 'No' | 'Not yet' | 'Not shown'
  /** A sentence that a reader must not miss, even after a yes. `text` begins with it. */
  caveat?: string
  /** What the evidence shows, in sentences. */
  text: string
  /** Each reason why the answer is not yes, with what would settle it. */
  open: string[]
}

export type Answers = Record<Question, AuditAnswer>

/** What the counted envelopes show about one question, before doubts are considered. */
interface PreliminaryAnswer {
  isNo: boolean
  caveat?: string
  /** If anything is pending, a sentence that says how the reader can learn its outcome. */
  waiting?: string | false
  sentences: (string | false)[]
}

export function answersOf(summary: Summary, tally: Tally): Answers {
  const counts = { stayed: stayed(summary, tally), arrived: arrived(summary), erased: erased(summary) }
  const answers = EVERY_QUESTION.map((question) => [
    question,
    noAnswer(tally) ?? answer(question, counts[question], summary, tally),
  ])
  return Object.fromEntries(answers) as Answers
}

function noAnswer({ obstacle, altered }: Tally): AuditAnswer | undefined {
  if (!obstacle) return undefined
  const open =
    obstacle === 'altered'
      ? [...altered.values()].map(
          (finding) => `${fileAndLine(finding)} is not what its gateway signed. Get the original.`,
        )
      : ['A card is missing or out of date. Add the newest one.']
  return { answer: 'not-shown', headline: 'Not shown', text: 'The evidence cannot be relied on as it is.', open }
}

function answer(
  question: Question,
  { isNo, caveat, waiting, sentences }: PreliminaryAnswer,
  summary: Summary,
  { failed }: Tally,
): AuditAnswer {
  const { envelopes, beyondPeriod } = summary
  const doubts = [
    failed > 0 && !isNo && `${plural(failed, 'check')} failed. Each failure must be explained first.`,
    ...summary.doubts.map(({ questions, message }) => questions.includes(question) && message),
    envelopes > 0 &&
      beyondPeriod === envelopes &&
      'No envelope lies in the period that the ledgers share. Ask for exports of one period.',
  ].filter((each) => each !== false)
  const open = waiting ? [...doubts, waiting] : doubts
  const beyond =
    !isNo &&
    beyondPeriod > 0 &&
    `This says nothing of the time that not every ledger covers, which has ${plural(beyondPeriod, 'envelope')} of those counted.`
  const silent = question === 'stayed' || isNo ? [] : summary.silentOnOpenWork
  const before =
    silent.length > 0 &&
    `This says nothing of what was still open when the exports of ${silent.join(', ')} begin, which releases before 0.3.0 do not record.`
  const text = [caveat, ...sentences, beyond, before].filter(Boolean).join(' ')
  if (isNo) return { answer: 'no', headline: 'No', caveat, text, open }
  if (open.length === 0) return { answer: 'yes', headline: 'Yes', caveat, text, open }
  return { answer: 'not-shown', headline: waiting ? 'Not yet' : 'Not shown', caveat, text, open }
}

function stayed({ envelopes, abroad, departures, unselected, sealed }: Summary, { failed }: Tally): PreliminaryAnswer {
  const seals =
    sealed.envelopes > 0 &&
    `${plural(sealed.envelopes, 'envelope was', 'envelopes were')} sealed${sealed.refused > 0 ? `, including ${number(sealed.refused)} refused` : ''}.`
  const outside = unselected.abroad > 0 && `The selection leaves out ${number(unselected.abroad)} of them.`
  if (abroad > 0) {
    const ways = departures.entries.map(([[words]]) => words)
    const more = ways.length > WAYS_NAMED ? [`and ${plural(ways.length - WAYS_NAMED, 'more way')}`] : []
    const named = ways.length > 0 ? `: ${[...ways.slice(0, WAYS_NAMED), ...more].join('; ')}` : ''
    return {
      isNo: true,
      sentences: [`${plural(abroad, 'envelope')} went outside the residency${named}.`, outside, seals],
    }
  }
  if (failed > 0)
    return { isNo: false, sentences: ['Records that fail a check may hide where an envelope went.', seals] }
  const text =
    envelopes === 0
      ? 'There is no envelope in this selection.'
      : `Of ${plural(envelopes, 'envelope')}, none is on record as handed to a place outside its residency.`
  return { isNo: false, sentences: [text, seals] }
}

function arrived({ deliveries, unselected }: Summary): PreliminaryAnswer {
  const { endings, onOwnWord, cancellers, afterPeriod } = deliveries
  const { lost = 0, waiting = 0, unconfirmed = 0, arrived: done = 0, stopped = 0, saved = 0 } = endings
  const { failed = 0, unknown = 0, cancelled = 0 } = endings
  const sent = lost + waiting + unconfirmed + done
  const parts = listed([lost, 'lost'], [waiting, 'still waiting'], [unconfirmed, 'unaccounted for'], [done, 'arrived'])
  return {
    isNo: lost > 0,
    waiting:
      waiting > afterPeriod.envelopes
        ? 'Later exports will show what became of those that wait. Parked ones may need a re-drive.'
        : waiting > 0 && 'Those that waited have arrived since. Name a later --until to count them as arrived.',
    sentences: [
      sent > 0 && `Of ${plural(sent, 'envelope')}: ${parts}.`,
      afterPeriod.envelopes > 0 &&
        `Of those waiting, ${number(afterPeriod.envelopes)} arrived after the period had ended, with a delay of up to ${durationInWords(afterPeriod.longestDelayMs)}.`,
      ...cancellers.entries.map(
        ([[requester], count]) =>
          `${requester} cancelled ${plural(count, 'envelope')} by an erasure that the publisher did not ask for.`,
      ),
      sent + failed + unknown + cancelled === 0 && 'No ledger shows anything sent in this selection.',
      failed + unknown > 0 &&
        `This leaves out ${plural(failed + unknown, 'envelope')} of calls that failed or timed out: ${listed([failed, 'not taken'], [unknown, 'that may have arrived'])}. Each caller was told by its deadline.`,
      cancelled > 0 &&
        `This leaves out ${plural(cancelled, 'envelope')} erased on request before every recipient had it.`,
      stopped > 0 && `This leaves out ${plural(stopped, 'envelope')} refused at the door, and so never sent on.`,
      saved > 0 && `This leaves out ${plural(saved, 'saved envelope')} that no ledger records.`,
      onOwnWord > 0 &&
        `For ${plural(onOwnWord, 'envelope')}, the last step is a gateway's own word, since hubs give no receipt.`,
      unselected.lost > 0 &&
        `Outside this selection, ${plural(unselected.lost, 'envelope was', 'envelopes were')} lost.`,
    ],
  }
}

function erased({ copies, erasures }: Summary): PreliminaryAnswer {
  const { unjudgedErasures, unselectedLate } = copies
  const { broken, unable, pending } = erasures.counts
  const { late = 0, doubtful = 0, erased: done = 0, 'not-due': notDue = 0 } = copies.counts
  const all = late + doubtful + done + notDue
  const parts = listed(
    [late, 'kept too long'],
    [doubtful, 'in doubt'],
    [done, 'erased on time'],
    [notDue, 'not due yet'],
  )
  return {
    isNo: late + broken > 0,
    caveat: erasures.holders.size > 0 ? stillHold([...erasures.holders].sort()) : undefined,
    waiting:
      pending > 0 &&
      unable === 0 &&
      'Later exports will show whether every gateway confirms the erasures that were asked for.',
    sentences: [
      all === 0
        ? 'No ledger shows a copy being stored in this selection.'
        : `Of ${plural(all, 'copy', 'copies')} that gateways stored: ${parts}.`,
      byState(erasures.counts, ERASURE_WORDS, (asked) => `${plural(asked, 'erasure')} on request`),
      erasures.longestDelayMs > GRACE_MS &&
        `The slowest confirmation came ${durationInWords(erasures.longestDelayMs)} after the request.`,
      erasures.untold > 0 &&
        `For ${plural(erasures.untold, 'erasure')}, a hub that may have had the envelope has not been told.`,
      unjudgedErasures > 0 &&
        `This leaves out ${plural(unjudgedErasures, 'erasure')} of older content, whose deadline only the export before would show.`,
      unselectedLate > 0 &&
        `Outside this selection, ${plural(unselectedLate, 'copy was', 'copies were')} kept too long.`,
    ],
  }
}

export function callsInWords(counts: CallCounts): string | false {
  return byState(counts, CALL_WORDS, (all) => plural(all, 'call'))
}

/** Lists the counts by state in one sentence. Returns false if all counts are zero. */
function byState<State extends string>(
  counts: Record<State, number>,
  words: Record<State, string>,
  named: (all: number) => string,
): string | false {
  const parts = (Object.keys(counts) as State[]).map((state): [number, string] => [counts[state], words[state]])
  const all = sum(Object.values(counts))
  return all > 0 && `Of ${named(all)}: ${listed(...parts)}.`
}
