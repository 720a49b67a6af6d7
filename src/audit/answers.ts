// Answers the audit's three questions. One proven case is enough for a no. A yes needs no failure and no doubt.
// A privacy officer reads these sentences, so they say "message" for an envelope and "records" for a ledger.
import { groupBy, sum } from '../base/collections.js'
import { number, plural } from '../base/text.js'
import { EVERY_QUESTION, type Question, unknownSigner, whereIs } from './finding.js'
import { GRACE_MS } from './period.js'
import { ERASURE_WORDS, stillHold } from './reconcile/erasures.js'
import { CALL_WORDS, type CallCounts } from './summary/calls.js'
import type { Summary } from './summary/summary.js'
import type { Tally } from './tally.js'
import { durationInWords, listed, some } from './words.js'

export interface AuditAnswer {
  answer: 'yes' | 'no' | 'not-shown'
  /** The answer in a word or two. It is `Not yet` if a delivery or an erasure is still pending. */
  headline: 'Yes' | 'No' | 'Not yet' | 'Not shown'
  /** A sentence that a reader must not miss, even after a yes. `text` begins with it. */
  caveat?: string
  /** What the evidence shows, in sentences. */
  text: string
  /** The start of `text`, without the details of what was counted. */
  brief: string
  /** What to do next. That includes each reason why the answer is not yes, with what would settle it. */
  open: string[]
}

export type Answers = Record<Question, AuditAnswer>

type Sentences = (string | false | undefined)[]

/** What the counted envelopes show about one question. */
interface Counted {
  isNo: boolean
  caveat?: string
  /** For each pending delivery or erasure: whom to ask, and for what. */
  waiting?: string[]
  /** What someone should do, although it does not change the answer. */
  advice?: string[]
  main: Sentences
  /** Replaces `main` if a doubt prevents a yes, because a count of successes would read like a yes. */
  unsure: Sentences
  details: Sentences
}

export function answersOf(summary: Summary, tally: Tally): Answers {
  const counts = { stayed: stayed(summary), arrived: arrived(summary), erased: erased(summary) }
  const answers = EVERY_QUESTION.map((question) => [
    question,
    noAnswer(tally) ?? answer(question, counts[question], summary, tally),
  ])
  return Object.fromEntries(answers) as Answers
}

function noAnswer({ obstacle, altered, unverified }: Tally): AuditAnswer | undefined {
  if (!obstacle) return undefined
  const open =
    obstacle === 'altered'
      ? [...altered.values()].map((finding) => `${whereIs(finding)} is not what its gateway signed. Get the original.`)
      : [...unverified.values()].map(
          (finding) =>
            `${whereIs(finding)} has a signature that the public keys given cannot check. Either the file was changed, or a key is missing. Get the original file, and the newest public keys of ${unknownSigner(finding)}.`,
        )
  const text = 'The evidence cannot be relied on as it is.'
  return { answer: 'not-shown', headline: 'Not shown', text, brief: text, open }
}

function answer(question: Question, counted: Counted, summary: Summary, { failed }: Tally): AuditAnswer {
  const { isNo, caveat, waiting = [], advice = [] } = counted
  const { envelopes, beyondPeriod } = summary
  const own = summary.doubts.filter(({ questions }) => questions.includes(question))
  const behind = some([...summary.behind].sort()) || 'every party'
  const isAllBeyond = envelopes > 0 && beyondPeriod === envelopes
  const doubts = [
    failed > 0 && !isNo && `${plural(failed, 'check')} failed. Each failure must be explained first.`,
    ...own.map(({ message }) => message),
    isAllBeyond &&
      `No message falls in the time that all the exports cover. Ask ${behind} for an export of the whole period.`,
  ].filter((each) => each !== false)
  const needed = new Set([...own.flatMap(({ needs }) => needs ?? []), ...(isAllBeyond ? summary.behind : [])])

  const isUnsure = !isNo && doubts.length > 0
  const brief = sentences(
    caveat,
    isUnsure && needed.size > 0 && `This needs an export of ${some([...needed].sort())} for the whole period.`,
    ...(isUnsure ? counted.unsure : counted.main),
    !isNo &&
      !isAllBeyond &&
      beyondPeriod > 0 &&
      `The export of ${behind} does not cover the time of ${plural(beyondPeriod, 'message')} among those, so this answer leaves ${beyondPeriod === 1 ? 'it' : 'them'} out.`,
  )
  const silent = question === 'stayed' || isNo ? [] : summary.silentOnOpenWork
  const text = sentences(
    brief,
    ...counted.details,
    silent.length > 0 &&
      `This leaves out what was still open at the start of the exports of ${silent.join(', ')}, because releases before 0.3.0 do not list that.`,
  )
  const said = { caveat, text, brief, open: [...waiting, ...doubts, ...advice] }
  if (isNo) return { answer: 'no', headline: 'No', ...said }
  if (waiting.length + doubts.length === 0) return { answer: 'yes', headline: 'Yes', ...said }
  return { answer: 'not-shown', headline: waiting.length > 0 ? 'Not yet' : 'Not shown', ...said }
}

function sentences(...all: Sentences): string {
  return all.filter(Boolean).join(' ')
}

function cannotShow(count: number, what: string): string {
  return `The records given ${count > 0 ? `cover ${plural(count, 'message')}, but ` : ''}cannot show that ${what}.`
}

function stayed({ envelopes, abroad, departures, unselected, sealed }: Summary): Counted {
  const ways = some(
    departures.entries.map(([[words]]) => words),
    '; ',
  )
  return {
    isNo: abroad > 0,
    main: [
      abroad > 0
        ? `${plural(abroad, 'message')} left the allowed countries${ways && `: ${ways}`}.`
        : envelopes === 0
          ? 'There is no message in this selection.'
          : `Of ${plural(envelopes, 'message')}, none is on record as sent outside the countries allowed for it.`,
      unselected.abroad > 0 && `The selection leaves out ${number(unselected.abroad)} of them.`,
    ],
    unsure: [cannotShow(envelopes, 'everything stayed in the allowed countries')],
    details: [
      sealed.envelopes > 0 &&
        `${plural(sealed.envelopes, 'message was', 'messages were')} encrypted end to end${sealed.refused > 0 ? `, including ${number(sealed.refused)} refused` : ''}.`,
    ],
  }
}

function arrived({ deliveries, unselected, hasOutsideSenders, doubts }: Summary): Counted {
  const { endings, onOwnWord, afterPeriod } = deliveries
  const { lost = 0, waiting = 0, unconfirmed = 0, arrived: done = 0, stopped = 0, saved = 0 } = endings
  const { failed = 0, unknown = 0, cancelled = 0 } = endings
  const sent = lost + waiting + unconfirmed + done
  const missing = listed([lost, 'lost'], [waiting, 'still waiting'], [unconfirmed, 'unaccounted for'])
  const shown = doubts.some(({ questions }) => questions.includes('arrived')) ? 0 : done
  // Each kind of loss has its own sentence, so that many expiries cannot hide a few discards.
  const losses = [...groupBy(deliveries.lost.entries, ([[outcome]]) => outcome).values()].map((kind) => {
    const largest = kind.sort(([, a], [, b]) => b - a)
    const words = largest.map(([[, from, to, cause], count]) => `from ${from} to ${to}: ${number(count)} ${cause}`)
    return `Lost ${some(words, '; ', 2)}.`
  })
  const senders = [...groupBy(deliveries.waiting.entries, ([[from]]) => from)].map(([from, own]) => {
    const recipients = some([...new Set(own.map(([[, to]]) => to))])
    return `Messages still wait at ${from} for ${recipients}. Ask its operator to get them delivered, and then to send you a new export.`
  })
  return {
    isNo: lost > 0,
    waiting:
      waiting > afterPeriod.envelopes
        ? senders
        : waiting > 0
          ? ['The waiting messages arrived after the period ended. Give a later --until to count them as arrived.']
          : [],
    main: [
      sent > 0 && `Of ${plural(sent, 'message')}: ${[missing, listed([shown, 'arrived'])].filter(Boolean).join(', ')}.`,
      ...losses,
      sent + failed + unknown + cancelled === 0 && 'The records show nothing sent in this selection.',
      sent === 0 && failed + unknown + cancelled > 0 && 'No message was lost.',
    ],
    unsure: [cannotShow(sent, 'everything arrived'), missing && `Among them: ${missing}.`],
    details: [
      afterPeriod.envelopes > 0 &&
        `Of those waiting, ${number(afterPeriod.envelopes)} arrived after the period had ended, with a delay of up to ${durationInWords(afterPeriod.longestDelayMs)}.`,
      failed + unknown > 0 &&
        `Not counted: ${plural(failed + unknown, 'message')} of failed calls${unknown > 0 ? `, of which ${number(unknown)} may have arrived` : ''}. The caller was told of each failure.`,
      cancelled > 0 && `Not counted: ${plural(cancelled, 'message')} erased on request before delivery.`,
      stopped > 0 && `Not counted: ${plural(stopped, 'message')} that a gateway refused, and so never sent on.`,
      saved > 0 && `Not counted: ${plural(saved, 'message')} that you gave as a file, and that no export has.`,
      hasOutsideSenders && 'Not counted: what parties outside this audit tried to send.',
      onOwnWord > 0 &&
        `For ${plural(onOwnWord, 'message')}, only the gateway's own record shows the last step, because the receiving application signs no receipt.`,
      unselected.lost > 0 && `Outside this selection, ${plural(unselected.lost, 'message was', 'messages were')} lost.`,
    ],
  }
}

function erased({ copies, erasures }: Summary): Counted {
  const { unjudgedErasures, unselectedLate } = copies
  const { broken, doubtful: inDoubt } = erasures.counts
  const { late = 0, doubtful = 0, erased: done = 0, 'not-due': notDue = 0 } = copies.counts
  const all = late + doubtful + done + notDue
  const parts = listed(
    [late, 'kept too long'],
    [doubtful, 'in doubt'],
    [done, 'erased on time'],
    [notDue, 'not due yet'],
  )
  const awaited = (wanted: string): [party: string, erasures: string][] =>
    erasures.outstanding.entries.flatMap(([[state, party], count]) =>
      state === wanted ? [[party, plural(count, 'erasure')] as [string, string]] : [],
    )
  const naming = (state: string, words: string): string | false =>
    awaited(state).length > 0 &&
    `${some(
      awaited(state).map(([party, count]) => `${party} ${words} ${count}`),
      '; ',
    )}.`
  const named = [
    naming('pending', 'has not confirmed'),
    naming('unable', 'cannot confirm'),
    naming('untold', 'may still hold data, because it has not been told of'),
  ]
  return {
    isNo: late + broken > 0,
    caveat: erasures.holders.size > 0 ? stillHold([...erasures.holders].sort()) : undefined,
    waiting: awaited('pending').map(
      ([party, count]) =>
        `Ask ${party} to erase the data and confirm ${count} that ${count.startsWith('1 ') ? 'was' : 'were'} requested. Then ask for new exports that show its confirmation.`,
    ),
    advice: awaited('untold').map(
      ([party, count]) => `Ask the operator of ${party} to connect it, so that it is told of ${count}.`,
    ),
    main: [
      all === 0
        ? 'The records show no copy being stored in this selection.'
        : `Of ${plural(all, 'copy', 'copies')} that gateways stored: ${parts}.`,
      byState(erasures.counts, ERASURE_WORDS, (asked) => `${plural(asked, 'erasure')} on request`),
      erasures.ofPeople.request > 0 &&
        `That count includes ${plural(erasures.ofPeople.request, 'request')} to erase a person, and ${plural(erasures.ofPeople.envelope, 'message')} covered by such a request.`,
      ...named,
    ],
    unsure: [
      cannotShow(0, 'every copy was erased on time'),
      doubtful + inDoubt > 0 &&
        `In doubt: ${listed([doubtful, doubtful === 1 ? 'copy' : 'copies'], [inDoubt, `${inDoubt === 1 ? 'erasure' : 'erasures'} on request`])}.`,
      ...named,
    ],
    details: [
      erasures.longestDelayMs > GRACE_MS &&
        `The slowest confirmation came ${durationInWords(erasures.longestDelayMs)} after the request.`,
      unjudgedErasures > 0 &&
        `Not counted: ${plural(unjudgedErasures, 'erasure')} of older content, whose deadline only the export before would show.`,
      unselectedLate > 0 &&
        `Outside this selection, ${plural(unselectedLate, 'copy was', 'copies were')} kept too long.`,
    ],
  }
}

/** Every open point once. Erasures come first, because a person may be waiting for them. */
export function openPoints({ stayed, arrived, erased }: Answers): string[] {
  return [...new Set([...erased.open, ...stayed.open, ...arrived.open])]
}

export function callsInWords(counts: CallCounts): string | false {
  return byState(counts, CALL_WORDS, (all) => plural(all, 'request to a service', 'requests to services'))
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
