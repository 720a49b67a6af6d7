import type { Command } from 'commander'
import { Refusal } from '../../base/refusal.js'
import { readTrail } from '../../envelope/decode.js'
import { callInWords } from '../../evidence/call-outcome.js'
import type { SubjectProof } from '../../evidence/erasure.js'
import { type Proof, withConfirmations } from '../../evidence/export.js'
import { readNote } from '../../evidence/note.js'
import type { RequestTrace } from '../../gateway/erasure/data-subjects.js'
import { UNKNOWN_TOPIC } from '../../gateway/erasure/forgotten.js'
import type { Trace } from '../../gateway/operations/trace.js'
import { aftermathOf, FETCHED, FORGOTTEN, rulesOf, stateOf } from '../../gateway/operations/trace-words.js'
import { writeWhole } from '../../node/files.js'
import { withAdmin, withUrlFlag } from '../admin.js'
import { namesakeWarnings, requestLines, subjectLines, subjectTrace } from '../data-subjects.js'
import { asIdentity, asOneSubject } from '../options.js'
import { plural, policyLine, print, printError, trailLines, withExample } from '../terminal.js'

interface TraceFlags {
  dataSubject?: string
  proof?: string | true
  to?: string
  json?: boolean
}

export function addTrace(program: Command): void {
  const command = withUrlFlag(program.command('trace'))
    .description('show what became of an envelope, a call or an erasure request, or who has had data about a person')
    .argument('[message-id]', "or the envelope's digest, or the id of a request to erase a data subject")
    .option(
      '--data-subject <id>',
      'show who has had data about this person; with --proof, the proof names the person',
      asOneSubject,
    )
    .option('--proof [file]', 'write a small proof for verify-chain, to standard output if no file is named')
    .option('--to <peer>', 'with --proof: prove only the delivery to this peer', asIdentity)
    .option('--json', 'print JSON')
    .action(async (message_id: string | undefined, flags: TraceFlags) => {
      if (flags.dataSubject !== undefined) return traceSubject(command, message_id, flags)
      if (message_id === undefined) throw new Refusal('invalid-field', 'Give a message id, or --data-subject.')
      const { traces, request } = await withAdmin(command, (admin) =>
        admin.json<{ traces: Trace[]; request?: RequestTrace }>('GET', 'trace', {
          message_id,
          inclusion: flags.proof && 'true',
        }),
      )
      if (request) return show(request, requestLines(request), () => proofsOf([request]), flags)
      if (traces.length === 0)
        throw new Refusal(
          'not-found',
          `No envelope with the message id ${message_id} is on record. Give the whole id, or a person's id as --data-subject. Envelopes with an invalid signature are recorded without their id.`,
        )
      show(traces, traces.flatMap(traceLines), () => envelopeProofs(traces, flags.to), flags)
    })
  withExample(
    command,
    'stampgate trace 5b1f0c1e-7a52-4d0b-9c57-08d2b6a1f505 --proof proof.json',
    'stampgate trace --data-subject P1001',
  )
}

async function traceSubject(command: Command, requestId: string | undefined, flags: TraceFlags): Promise<void> {
  const [trace, warnings] = await withAdmin(command, async (admin) => {
    const trace = await subjectTrace(admin, flags.dataSubject)
    return [trace, await namesakeWarnings(admin, trace)] as const
  })
  const requests = trace.requests.filter(({ request_id }) => request_id === (requestId ?? request_id))
  if (requestId !== undefined && requests.length === 0)
    throw new Refusal('not-found', `No request with the id ${requestId} is about this data subject.`)
  if (trace.exchanges.length + trace.forgotten.length + requests.length === 0)
    throw new Refusal('not-found', `No envelope about ${trace.data_subject} is on record. Check the id.`)
  const shown = { ...trace, requests }
  show(shown, subjectLines(shown), () => proofsOf(requests), flags)
  printError(...warnings)
}

function show(trace: object, lines: string[], proofs: () => object[], { json, proof: file }: TraceFlags): void {
  const inform = file === true ? printError : print
  inform(...(json ? [JSON.stringify(trace)] : lines))
  const texts = file ? proofs().map((proof) => JSON.stringify(proof)) : []
  if (typeof file === 'string') {
    writeWhole(file, `${texts.join('\n')}\n`)
    printError(`Wrote ${file}`)
  } else print(...texts)
}

function proofsOf(requests: RequestTrace[]): SubjectProof[] {
  const proofs = requests.flatMap(({ proof }) => proof ?? [])
  if (proofs.length > 0) return proofs
  throw new Refusal('not-found', 'The data subject has not been erased here, so there is nothing to prove.')
}

function envelopeProofs(traces: Trace[], to?: string): Proof[] {
  const proofs = proofsIn(traces, to).map((proof) =>
    namesOthers(proof, to) ? { ...proof, inclusion: undefined } : proof,
  )
  printError(...new Set(proofs.flatMap((proof) => caveatOf(proof, to))))
  return proofs
}

function traceLines(trace: Trace): string[] {
  const stamps = (proof?: Proof): string[] => (proof ? trailLines(readTrail(proof, proof.signed_by).hops) : [])
  return [
    `${trace.message_id}${trace.topic === UNKNOWN_TOPIC ? '' : ` on ${trace.topic}`}: ${trace.status} from ${trace.from.join(' and ') || 'an unknown origin'}${trace.code ? ` (${trace.code})` : ''}`,
    `  digest ${trace.digest}`,
    `  ${trace.policy ? policyLine(trace.policy) : FORGOTTEN}`,
    ...(trace.call ? [`  ${callInWords(trace.call)} Its deadline: ${trace.call.deadline}`] : []),
    ...[rulesOf(trace) ?? []].flat().map((words) => `  ${words}`),
    ...(trace.reply_to ? [`  the reply to ${trace.reply_to}`] : []),
    ...(trace.destinations.length === 0 ? stamps(trace.proof) : []),
    ...trace.destinations
      .map((each) => ({ ...each, state: stateOf(trace, each) }))
      .flatMap(({ peer, queue, state, code, at, attempts, proof, fetched }) => [
        `  ${peer}${queue ? `, queue ${queue}` : ''}: ${state}${code ? ` (${code})` : ''} at ${at}${attempts ? `, ${plural(attempts, 'attempt')}` : ''}${proof?.receipt ? ', with its signed receipt' : ''}`,
        ...(fetched ? [`    ${FETCHED[fetched]}`] : []),
        ...stamps(proof),
      ]),
    ...trace.withheld.map(({ peer, code }) => `  ${peer}: withheld (${code})`),
    ...(trace.erased_at ? [`  content erased at ${trace.erased_at}`] : []),
    ...aftermathOf(trace).flatMap(({ title, items }) => [`  ${title}:`, ...items.map((item) => `    ${item}`)]),
  ]
}

/** An inclusion proof holds the whole entry, and a proof for one peer must not reveal the other peers. */
function namesOthers({ inclusion }: Proof, to?: string): boolean {
  if (!to || inclusion?.entry.type !== 'admitted') return false
  return inclusion.entry.withheld.length > 0 || inclusion.entry.releases.some((release) => release.to !== to)
}

function caveatOf({ inclusion }: Proof, to?: string): string[] {
  if (!inclusion)
    return to
      ? ['The proof leaves out the ledger entry, because that entry names other peers. To include it, leave out --to.']
      : []
  if ((readNote(inclusion.checkpoint)?.signatures.length ?? 0) > 1) return []
  return [
    'No witness has cosigned the checkpoint in this proof yet. If a partner is linked, make the proof again in a minute.',
  ]
}

/**
 * Two origins may use the same id. A proof must hold no other envelope's header, except that a request goes with its
 * reply.
 */
function proofsIn(traces: Trace[], to?: string): Proof[] {
  const accepted = traces.filter(
    ({ status, destinations }) => status === 'accepted' && (!to || destinations.some(({ peer }) => peer === to)),
  )
  const [trace = to ? undefined : traces[0], ...others] = accepted
  if (others.some(({ reply_to }) => reply_to !== trace?.digest))
    throw new Refusal('id-conflict', 'Several envelopes have this id. Narrow it with --to, or use a ledger export.')
  const proofs = [trace, ...others].flatMap((each) =>
    each?.destinations.length
      ? each.destinations.flatMap(({ peer, proof }) =>
          proof && (to ?? peer) === peer ? withConfirmations(proof, peer, each.erasure?.confirmations ?? []) : [],
        )
      : (each?.proof ?? []),
  )
  if (proofs.length > 0) return proofs
  throw new Refusal(
    'not-found',
    trace ? 'Its entries have been pruned. Use the export that was made before.' : `It was not released to ${to}.`,
  )
}
