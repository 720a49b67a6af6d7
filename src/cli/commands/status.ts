import type { Command } from 'commander'
import { roughly } from '../../base/time.js'
import { reasonFor, remedyFor } from '../../evidence/reasons.js'
import type { ReplicaStatus } from '../../gateway/cluster.js'
import { RECOVERING } from '../../gateway/commit/items.js'
import type { Counted } from '../../gateway/operations/parked.js'
import { causesAt, isOutOfReach, linkWords, type PeerStatus, type Status } from '../../gateway/operations/status.js'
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

export const OUT_OF_REACH =
  'it has never connected, and there is no link to it. It must subscribe or pull, or give it a --push-to or a --webhook with `stampgate peer update`.'

export function addStatus(program: Command): void {
  const command = withUrlFlag(program.command('status'))
    .description("show each peer's state, backlog, parked envelopes and links")
    .option('--json', 'print JSON')
    .action(async ({ json }: { json?: boolean }) => {
      const status = await withAdmin(command, (admin) => admin.json<Status>('GET', 'status'), true)
      print(...(json ? [JSON.stringify(status)] : statusLines(status)))
    })
  withExample(command, 'stampgate status')
}

function statusLines(status: Status): string[] {
  const { gateway, location, shards, problems, store_bytes, ledger_entries, decisions, peers } = status
  const { store_seconds_left: left, replicas } = status
  const counts = Object.entries(decisions).map(([name, count]) => `${count} ${name}`)
  return [
    `${gateway} ${location ? `in ${location}` : 'has NO CURRENT KEY'}: ${plural(shards, 'shard')}, ${(store_bytes / 1e6).toFixed(1)} MB stored${left === undefined ? '' : ` (full in ${spanOf(left)} at this rate)`}, ${plural(ledger_entries, 'ledger entry', 'ledger entries')}`,
    ...problems.map(({ code, message }) => `PROBLEM ${code}: ${message}`),
    ...(replicas ? replicaLines(replicas) : []),
    `Decisions: ${counts.join(', ') || 'none yet'}`,
    '',
    ...columns([HEADS, ...peers.map(rowOf)]),
    ...peers.flatMap(notesOn),
    ...status.witnesses.map(witnessLine),
  ]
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
    cosigned_at && `cosigned ${spanOf((Date.now() - Date.parse(cosigned_at)) / 1000)} ago`,
    cosigned_at && entries_behind > 0 && `${plural(entries_behind, 'entry', 'entries')} since`,
  ]
  return parts.filter(Boolean).join(', ') + (error ? `. ${error}` : '')
}

function rowOf(peer: PeerStatus): (string | number)[] {
  return [
    peer.id,
    peer.location ?? '-',
    peer.state,
    peer.last_contact ? `${spanOf((Date.now() - Date.parse(peer.last_contact)) / 1000)} ago` : 'never',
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
  const { id, state, links, dropped, discarded, ledger } = peer
  return [
    ledger !== undefined &&
      `${id}: LEDGER ${ledger.finding} at ${ledger.at}. ${ledger.message} Of what it had signed for and lacked, ${ledger.resent} sent again and ${ledger.lost} could not be.`,
    peer.awaited_after_restore === true && awaitedNote(id),
    ...links.flatMap(({ via, error }) => (error ? [`${id} ${via}: ${error}`] : [])),
    ...causesAt(peer).map(parkedNote),
    peer.backlog > 0 && isOutOfReach(peer) && `${id}: ${OUT_OF_REACH}`,
    state === 'removed' && `${id} is no longer a peer. Add it again, or run \`stampgate discard --peer ${id}\`.`,
    dropped > 0 && `${id}: ${plural(dropped, 'message')} dropped: lost at the broker before being read`,
    peer.dropped_inexact === true &&
      `${id}: its stream takes other subjects too, so it cannot be told exactly how many were dropped`,
    peer.erasures_pending > 0 && `${id}: ${plural(peer.erasures_pending, 'erasure')} not answered for yet`,
    peer.erasures_unconfirmed > 0 &&
      `${id}: ${plural(peer.erasures_unconfirmed, 'erasure')} that it, or a gateway after it, cannot confirm`,
    discarded > 0 && `${id}: ${plural(discarded, 'envelope')} discarded`,
  ].filter((note) => note !== false)
}

export function awaitedNote(id: string): string {
  return `This gateway's store has been restored. Envelopes that ${id} sent or was sent wait until it has said which were erased.`
}

function parkedNote({ peer, code, retries, count }: Counted): string {
  const reason = reasonFor(code) === code ? '' : ` ${reasonFor(code)}.`
  const remedy =
    code === RECOVERING
      ? 'They follow by themselves once it has. `stampgate redrive` releases them now, erased or not.'
      : retries
        ? `${remedyFor(code, 'peer')}. The link tries again unasked.`
        : code === 'content-damaged'
          ? 'Run `stampgate discard`, and have it published again under a new id.'
          : 'Once that is mended, run `stampgate redrive`. Or run `stampgate discard`.'
  return `${peer}: ${count} parked as ${code}.${reason} ${remedy}`
}

function spanOf(seconds: number): string {
  return roughly(seconds).join(' ')
}
