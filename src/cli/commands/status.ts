import type { Command } from 'commander'
import type { Status } from '../../gateway/status.js'
import { withAdmin, withUrlFlag } from '../admin.js'
import { columns, plural, say, withExample } from '../terminal.js'

export function addStatus(program: Command): void {
  const command = withUrlFlag(program.command('status'))
    .description("show each peer's backlog, parked envelopes and links")
    .option('--json', 'print JSON')
    .action(async ({ json }: { json?: boolean }) => {
      const status = await withAdmin(command, (admin) => admin.json<Status>('GET', 'status'), true)
      say(...(json ? [JSON.stringify(status)] : statusLines(status)))
    })
  withExample(command, 'stampgate status')
}

function statusLines({ gateway, location, shards, store_bytes, ledger_entries, decisions, peers }: Status): string[] {
  const rows = peers.map((peer) => [
    peer.id,
    peer.location,
    peer.backlog,
    peer.backlog > 0 ? `${Math.round(peer.oldest_age_seconds)} s` : '-',
    peer.parked,
    peer.delivered,
    peer.expired_undelivered,
    peer.sockets,
    peer.clock_drift_seconds === undefined ? '-' : `${peer.clock_drift_seconds} s`,
    peer.links.map(({ via, state }) => `${via} ${state}`).join(', '),
  ])
  return [
    `${gateway} ${location ? `in ${location}` : 'has NO CURRENT KEY'}: ${plural(shards, 'shard')}, ${(store_bytes / 1e6).toFixed(1)} MB stored, ${plural(ledger_entries, 'ledger entry', 'ledger entries')}`,
    `Decisions: ${
      Object.entries(decisions)
        .map(([name, count]) => `${count} ${name}`)
        .join(', ') || 'none yet'
    }`,
    '',
    ...columns([
      ['PEER', 'IN', 'BACKLOG', 'OLDEST', 'PARKED', 'DELIVERED', 'EXPIRED', 'SOCKETS', 'DRIFT', 'LINKS'],
      ...rows,
    ]),
    ...peers.flatMap(({ id, links }) => links.flatMap(({ via, error }) => (error ? [`${id} ${via}: ${error}`] : []))),
    ...peers.flatMap(({ id, dropped }) =>
      dropped > 0 ? [`${id}: ${plural(dropped, 'message')} dropped on core NATS`] : [],
    ),
  ]
}
