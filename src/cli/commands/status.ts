import type { Command } from 'commander'
import { megabytes } from '../../base/text.js'
import { roughly } from '../../base/time.js'
import { reasonFor, remedyFor } from '../../evidence/reasons.js'
import type { ReplicaStatus } from '../../gateway/cluster.js'
import { RECOVERING } from '../../gateway/commit/items.js'
import { type Counted, causesInQueue } from '../../gateway/operations/parked.js'
import {
  causesAt,
  isOutOfReach,
  isWarning,
  linkWords,
  type PeerStatus,
  type Status,
} from '../../gateway/operations/status.js'
import { commandToDelete } from '../../gateway/operations/waiting.js'
import type { QueueStatus } from '../../gateway/queues/status.js'
import type { WitnessStatus } from '../../gateway/witnessing/status.js'
import { withAdmin, withUrlFlag } from '../admin.js'
import { columns, plural, print, withExample } from '../terminal.js'

const HEADS = [
  'PEER',
  'IN',
  'STATE',
  'CONTACT',
  'RECEIVED',
  'BACKLOG',
  'OLDEST',
  'PARKED',
  'DELIVERED',
  'EXPIRED',
  'SOCKETS',
  'DRIFT',
  'LINKS',
]

const QUEUE_HEADS = ['HUB', 'QUEUE', 'DEPTH', 'OLDEST', 'LEASES', 'PARKED', 'PULLED', 'TOPICS']

const REMEDIES = new Map([
  ['content-damaged', 'Run `stampgate discard`, and have it published again under a new id.'],
  ['feature-unsupported', `${remedyFor('feature-unsupported', 'peer')}. The files are then sent automatically.`],
])

export const OUT_OF_REACH =
  'it has never connected, and there is no link to it. Have it subscribe or pull, or set --push-to or --webhook with `stampgate peer update`.'

export function addStatus(program: Command): void {
  const command = withUrlFlag(program.command('status'))
    .description("show each peer's state, backlog, parked envelopes, links and work queues")
    .option('--json', 'print JSON')
    .action(async ({ json }: { json?: boolean }) => {
      const status = await withAdmin(command, (admin) => admin.status(), true)
      print(...(json ? [JSON.stringify(status)] : statusLines(status)))
    })
  withExample(command, 'stampgate status')
}

function statusLines(status: Status): string[] {
  const { gateway, location, shards, problems, store_bytes, ledger_entries, decisions, peers } = status
  const { store_seconds_left: left, replicas } = status
  const counts = Object.entries(decisions).map(([name, count]) => `${count} ${name}`)
  return [
    `${gateway} ${location ? `in ${location}` : 'has NO CURRENT KEY'}: ${shards > 1 ? `${shards} shards, ` : ''}${megabytes(store_bytes)} stored${left === undefined ? '' : ` (full in ${spanOf(left)} at this rate)`}, ${plural(ledger_entries, 'ledger entry', 'ledger entries')}`,
    ...problems.map(({ code, message }) => `${isWarning(code) ? 'WARNING' : 'PROBLEM'} ${code}: ${message}`),
    ...(replicas ? replicaLines(replicas) : []),
    `Decisions: ${counts.join(', ') || 'none yet'}`,
    '',
    ...columns([HEADS, ...peers.map(rowOf)]),
    ...peers.flatMap(notesOn),
    ...status.witnesses.map(witnessLine),
    ...queueLines(peers),
  ]
}

function queueLines(peers: PeerStatus[]): string[] {
  const queues = peers.flatMap((hub) => (hub.queues ?? []).map((queue) => [hub, queue] as const))
  if (queues.length === 0) return []
  const rows = queues.map(([{ id }, { name, depth, oldest_age_seconds, leases, parked, last_pull, topics }]) => [
    id,
    name,
    depth,
    depth > 0 ? spanOf(oldest_age_seconds) : '-',
    leases,
    parked,
    ago(last_pull),
    topics.join(','),
  ])
  return ['', ...columns([QUEUE_HEADS, ...rows]), ...queues.flatMap((pair) => notesOnQueue(...pair))]
}

function notesOnQueue({ id, state }: PeerStatus, { name, parked_by_code: parked, abandoned }: QueueStatus): string[] {
  const subject = `${id}, queue ${name}`
  const notes = causesInQueue(id, name, parked).map((cause) => parkedNote(subject, cause))
  if (!abandoned && state !== 'removed') return notes
  const advice = state === 'removed' ? 'its hub is no longer a peer. Run' : 'abandoned. Start its workers, or run'
  return [...notes, `${subject}: ${advice} \`${commandToDelete(id, name)}\`.`]
}

function replicaLines(replicas: ReplicaStatus[]): string[] {
  return replicas.map(({ id, state, leads, sockets, problem }) =>
    [`Replica ${id}: ${state}`, leads && 'runs the links', sockets > 0 && plural(sockets, 'socket'), problem?.code]
      .filter(Boolean)
      .join(', '),
  )
}

function witnessLine({ id, state, cosigned_at, entries_behind, error }: WitnessStatus): string {
  const parts = [
    `Witness ${id}: ${state}`,
    cosigned_at && `cosigned ${ago(cosigned_at)}`,
    cosigned_at && entries_behind > 0 && `${plural(entries_behind, 'entry', 'entries')} since`,
  ]
  return parts.filter(Boolean).join(', ') + (error ? `. ${error}` : '')
}

function rowOf(peer: PeerStatus): (string | number)[] {
  return [
    peer.id,
    peer.location ?? '-',
    peer.state,
    peer.last_contact ? ago(peer.last_contact) : 'never',
    peer.received,
    peer.backlog,
    peer.backlog > 0 ? spanOf(peer.oldest_age_seconds) : '-',
    peer.parked,
    peer.delivered,
    peer.expired_undelivered,
    peer.sockets,
    peer.clock_drift_seconds === undefined ? '-' : `${peer.clock_drift_seconds} s`,
    linkWords(peer),
  ]
}

function notesOn(peer: PeerStatus): string[] {
  const { id, state, links, dropped, discarded, ledger, files } = peer
  return [
    ledger !== undefined &&
      `${id}: LEDGER ${ledger.finding} at ${ledger.at}. ${ledger.message} Envelopes that it had lost: ${ledger.resent} sent again, ${ledger.lost} could not be sent again.`,
    peer.awaited_after_restore === true && awaitedNote(id),
    ...links.flatMap(({ via, error }) => (error ? [`${id} ${via}: ${error}`] : [])),
    ...causesAt(peer).map((cause) => parkedNote(id, cause)),
    files !== undefined && `${id}: ${plural(files.sending, 'file')} on the way to it, and ${files.receiving} from it`,
    peer.backlog > 0 && isOutOfReach(peer) && `${id}: ${OUT_OF_REACH}`,
    peer.removed_from_directory === true &&
      `${id} has been removed from the directory, and is cut off. Run \`stampgate peer remove ${id}\`, or keep it with \`stampgate peer update ${id} --no-member\`.`,
    state === 'removed' &&
      !peer.removed_from_directory &&
      `${id} is no longer a peer. Add it again, or run \`stampgate discard --peer ${id}\`.`,
    dropped > 0 && `${id}: ${plural(dropped, 'message')} dropped by the broker before the gateway could read them`,
    peer.dropped_inexact === true &&
      `${id}: its stream takes other subjects too, so the count of dropped messages is not exact`,
    peer.erasures_pending > 0 && `${id}: ${plural(peer.erasures_pending, 'erasure')} not confirmed yet`,
    peer.erasures_unconfirmed > 0 &&
      `${id}: ${plural(peer.erasures_unconfirmed, 'erasure')} that it or a later gateway cannot confirm`,
    discarded > 0 && `${id}: ${plural(discarded, 'envelope')} discarded`,
  ].filter((note) => note !== false)
}

export function awaitedNote(id: string): string {
  return `This gateway's store has been restored. Envelopes from or to ${id} are held back until that partner reports which of them were erased.`
}

function parkedNote(subject: string, { code, retries, count }: Counted): string {
  const reason = reasonFor(code) === code ? '' : ` ${reasonFor(code)}.`
  const remedy =
    code === RECOVERING
      ? 'They are sent automatically once the partner has answered. `stampgate redrive` sends them now, even if they were erased elsewhere.'
      : retries
        ? `${remedyFor(code, 'peer')}. The link retries automatically.`
        : (REMEDIES.get(code) ?? 'Fix the cause and run `stampgate redrive`, or give up with `stampgate discard`.')
  return `${subject}: ${count} parked as ${code}.${reason} ${remedy}`
}

function ago(time: string): string {
  return `${spanOf((Date.now() - Date.parse(time)) / 1000)} ago`
}

function spanOf(seconds: number): string {
  return roughly(seconds).join(' ')
}
