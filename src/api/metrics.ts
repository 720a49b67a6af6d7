import type { PeerStatus, Status } from '../gateway/operations/status.js'
import type { QueueStatus } from '../gateway/queues/status.js'
import type { WitnessStatus } from '../gateway/witnessing/status.js'

type Sample = [labels: Record<string, string>, value: number | undefined]

const BY_PEER: [name: string, help: string, read: (peer: PeerStatus) => number | undefined][] = [
  ['up', '1 if the peer is up, 0 if it is down, and absent if that is not known.', ({ state }) => upOrDown(state)],
  [
    'last_contact_timestamp_seconds',
    'When it was last heard from.',
    ({ last_contact }) => (last_contact ? Date.parse(last_contact) / 1000 : undefined),
  ],
  ['received_total', 'Envelopes admitted from the peer.', (peer) => peer.received],
  ['backlog', 'Envelopes queued for the peer.', (peer) => peer.backlog],
  ['oldest_age_seconds', 'Age of the first envelope in its queue.', (peer) => peer.oldest_age_seconds],
  ['parked', 'Envelopes set aside after a refusal.', (peer) => peer.parked],
  ['delivered_total', 'Envelopes delivered to the peer.', (peer) => peer.delivered],
  [
    'expired_undelivered_total',
    'Envelopes that expired before the peer had acknowledged them.',
    (peer) => peer.expired_undelivered + peer.acknowledged_late,
  ],
  [
    'acknowledged_late_total',
    'Expired envelopes that the peer had received in time, and acknowledged after their expiry.',
    (peer) => peer.acknowledged_late,
  ],
  ['discarded_total', 'Envelopes that an operator discarded.', (peer) => peer.discarded],
  ['dropped_total', "Messages of the peer's that were lost before they could be admitted.", (peer) => peer.dropped],
  ['dropped_inexact', '1 if its broker cannot tell exactly how many were lost.', (peer) => peer.dropped_inexact && 1],
  ['calls_in_flight', 'Its calls that are waiting for their replies.', (peer) => peer.calls_in_flight],
  ['erasures_pending', 'Erasures that it has yet to answer for.', (peer) => peer.erasures_pending],
  ['erasures_unconfirmed', 'Erasures that it cannot confirm.', (peer) => peer.erasures_unconfirmed],
  [
    'ledger_diverged',
    '1 for three days after its ledger has lost history.',
    (peer) => Number(peer.ledger !== undefined),
  ],
  ['resent', 'Meanwhile, envelopes that it had lost and was sent again.', (peer) => peer.ledger?.resent],
  ['lost', 'Meanwhile, envelopes that it had lost and that could not be sent again.', (peer) => peer.ledger?.lost],
  ['sockets', 'Open subscriptions.', (peer) => peer.sockets],
  ['stored_bytes', 'Content held that came from the peer.', (peer) => peer.stored_bytes],
  ['files_sending', 'Files on their way to the peer.', (peer) => peer.files?.sending],
  ['files_receiving', 'Files on their way from the peer.', (peer) => peer.files?.receiving],
  ['clock_drift_seconds', "The peer's clock less ours.", (peer) => peer.clock_drift_seconds],
]

const BY_QUEUE: [name: string, help: string, read: (queue: QueueStatus) => number][] = [
  ['depth', 'Envelopes in the work queue that are neither acknowledged nor parked.', (queue) => queue.depth],
  ['oldest_age_seconds', 'Age of the first of those.', (queue) => queue.oldest_age_seconds],
  ['leases', 'Envelopes that are leased to its workers.', (queue) => queue.leases],
  ['parked', 'Envelopes that it has parked.', (queue) => queue.parked],
  ['abandoned', '1 if it has no lease and nobody has pulled it for an hour.', ({ abandoned }) => (abandoned ? 1 : 0)],
]

const BY_WITNESS: [name: string, help: string, read: (witness: WitnessStatus) => number | undefined][] = [
  ['entries_behind', 'Entries of our ledger that it has yet to cosign.', (witness) => witness.entries_behind],
  [
    'cosigned_timestamp_seconds',
    'When it last cosigned a checkpoint.',
    ({ cosigned_at }) => (cosigned_at ? Date.parse(cosigned_at) / 1000 : undefined),
  ],
  ['refused', '1 if it will not cosign our ledger.', ({ state }) => Number(state === 'refused')],
]

/** Prometheus text. Label values are printable ASCII, for which JSON has the same escapes. */
export function metrics(status: Status): string {
  const { problems, decisions, peers, store_bytes, store_seconds_left, ledger_entries, replicas, witnesses } = status
  const decided = Object.entries(decisions).map(([name, count]): Sample => {
    const [outcome = '', code = outcome] = name.split(' ')
    return [{ outcome, code }, count]
  })
  const links = peers.flatMap(({ id, links }) =>
    links.map(({ via, state }): Sample => [{ peer: id, via }, upOrDown(state)]),
  )
  const queues = peers.flatMap(({ id, queues = [] }) => queues.map((queue) => ({ peer: id, queue })))
  return [
    family('decisions_total', 'Decisions on envelopes.', decided),
    ...BY_PEER.map(([name, help, read]) =>
      family(
        `peer_${name}`,
        help,
        peers.map((peer) => [{ peer: peer.id }, read(peer)]),
      ),
    ),
    ...(queues.length > 0 ? BY_QUEUE : []).map(([name, help, read]) =>
      family(
        `queue_${name}`,
        help,
        queues.map(({ peer, queue }) => [{ peer, queue: queue.name }, read(queue)]),
      ),
    ),
    family('link_up', '1 if the link is up, 0 if it is down, and absent while it is idle.', links),
    family(
      'problem',
      'What stops admission, or needs an operator.',
      problems.map(({ code }) => [{ code }, 1]),
    ),
    family('store_bytes', 'Bytes in use in the store.', [[{}, store_bytes]]),
    family('store_seconds_left', 'Until the store is full at its present rate; absent while it is not growing.', [
      [{}, store_seconds_left],
    ]),
    family(
      'replicas',
      'Replicas on the same database, by state.',
      ['ready', 'not-ready', 'lost'].map((state) => [
        { state },
        replicas?.filter((each) => each.state === state).length,
      ]),
    ),
    ...BY_WITNESS.map(([name, help, read]) =>
      family(
        `witness_${name}`,
        help,
        witnesses.map((witness) => [{ witness: witness.id }, read(witness)]),
      ),
    ),
    family('ledger_entries_total', 'Entries written to the ledger.', [[{}, ledger_entries]]),
  ].join('')
}

function upOrDown(state: string): number | undefined {
  return state === 'up' ? 1 : state === 'down' ? 0 : undefined
}

function family(name: string, help: string, samples: Sample[]): string {
  const lines = [
    `# HELP stampgate_${name} ${help}`,
    `# TYPE stampgate_${name} ${name.endsWith('_total') ? 'counter' : 'gauge'}`,
  ]
  for (const [labels, value] of samples) {
    const pairs = Object.entries(labels).map(([label, text]) => `${label}=${JSON.stringify(text)}`)
    if (value !== undefined) lines.push(`stampgate_${name}${pairs.length > 0 ? `{${pairs.join(',')}}` : ''} ${value}`)
  }
  return `${lines.join('\n')}\n`
}
