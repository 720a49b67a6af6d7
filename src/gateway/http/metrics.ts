import type { PeerStatus, Status } from '../status.js'

type Sample = [labels: Record<string, string>, value: number | undefined]

const BY_PEER: [name: string, field: Exclude<keyof PeerStatus, 'id' | 'location' | 'links'>, help: string][] = [
  ['backlog', 'backlog', 'Envelopes queued for the peer.'],
  ['oldest_age_seconds', 'oldest_age_seconds', 'Age of the first envelope in its queue.'],
  ['parked', 'parked', 'Envelopes set aside until they are redriven.'],
  ['delivered_total', 'delivered', 'Envelopes delivered to the peer.'],
  ['expired_undelivered_total', 'expired_undelivered', 'Envelopes that expired before the peer had them.'],
  ['dropped_total', 'dropped', 'Messages heard on core NATS that could not be kept.'],
  ['sockets', 'sockets', 'Open subscriptions.'],
  ['stored_bytes', 'stored_bytes', 'Content held that came from the peer.'],
  ['clock_drift_seconds', 'clock_drift_seconds', "The peer's clock less ours."],
]

/** Prometheus text. Label values are identities and our own codes, which need no escaping. */
export function metrics({ decisions, peers, store_bytes, ledger_entries }: Status): string {
  const decided = Object.entries(decisions).map(([name, count]): Sample => {
    const [outcome = '', code = outcome] = name.split(' ')
    return [{ outcome, code }, count]
  })
  const links = peers.flatMap(({ id, links }) =>
    links.map(({ via, state }): Sample => [{ peer: id, via }, Number(state !== 'down')]),
  )
  return [
    family('decisions_total', 'Decisions on envelopes.', decided),
    ...BY_PEER.map(([name, field, help]) =>
      family(
        `peer_${name}`,
        help,
        peers.map((peer) => [{ peer: peer.id }, peer[field]]),
      ),
    ),
    family('link_up', '0 if the last attempt on the link failed.', links),
    family('store_bytes', 'Bytes in use in the store.', [[{}, store_bytes]]),
    family('ledger_entries_total', 'Entries written to the ledger.', [[{}, ledger_entries]]),
  ].join('')
}

function family(name: string, help: string, samples: Sample[]): string {
  const lines = [
    `# HELP stampgate_${name} ${help}`,
    `# TYPE stampgate_${name} ${name.endsWith('_total') ? 'counter' : 'gauge'}`,
  ]
  for (const [labels, value] of samples) {
    const pairs = Object.entries(labels).map(([label, text]) => `${label}="${text}"`)
    if (value !== undefined) lines.push(`stampgate_${name}${pairs.length > 0 ? `{${pairs.join(',')}}` : ''} ${value}`)
  }
  return `${lines.join('\n')}\n`
}
