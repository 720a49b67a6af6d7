import type { Command } from 'commander'
import { reasonFor } from '../../evidence/reasons.js'
import { isMendable } from '../../evidence/receipt.js'
import { linkWords, type PeerStatus, type Status } from '../../gateway/operations/status.js'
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

function statusLines({
  gateway,
  location,
  shards,
  problems,
  store_bytes,
  ledger_entries,
  decisions,
  peers,
}: Status): string[] {
  const counts = Object.entries(decisions).map(([name, count]) => `${count} ${name}`)
  return [
    `${gateway} ${location ? `in ${location}` : 'has NO CURRENT KEY'}: ${plural(shards, 'shard')}, ${(store_bytes / 1e6).toFixed(1)} MB stored, ${plural(ledger_entries, 'ledger entry', 'ledger entries')}`,
    ...problems.map(({ code, message }) => `PROBLEM ${code}: ${message}`),
    `Decisions: ${counts.join(', ') || 'none yet'}`,
    '',
    ...columns([HEADS, ...peers.map(rowOf)]),
    ...peers.flatMap(notesOn),
  ]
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

function notesOn({ id, state, links, parked_by_code, dropped, discarded }: PeerStatus): string[] {
  const parked = Object.entries(parked_by_code).map(([code, count]) => {
    const reason = reasonFor(code) === code ? '' : ` ${reasonFor(code)}.`
    return `${id}: ${count} parked as ${code}.${reason} ${remedyFor(code)}`
  })
  return [
    ...links.flatMap(({ via, error }) => (error ? [`${id} ${via}: ${error}`] : [])),
    ...parked,
    state === 'removed' && `${id} is no longer a peer. Add it again, or run \`stampgate discard --peer ${id}\`.`,
    dropped > 0 && `${id}: ${plural(dropped, 'message')} dropped: lost at the broker before being read`,
    discarded > 0 && `${id}: ${plural(discarded, 'envelope')} discarded`,
  ].filter((note) => note !== false)
}

function remedyFor(code: string): string {
  if (code === 'content-damaged') return 'Run `stampgate discard`, and have it published again under a new id.'
  return isMendable(code)
    ? 'A link tries again unasked.'
    : 'Mend that and run `stampgate redrive`, or run `stampgate discard`.'
}

function spanOf(seconds: number): string {
  const [unit, size] =
    seconds < 120 ? ['s', 1] : seconds < 7200 ? ['min', 60] : seconds < 172_800 ? ['h', 3600] : ['d', 86_400]
  return `${Math.max(Math.round(seconds / size), 0)} ${unit}`
}
