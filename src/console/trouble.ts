// Lists the problems that need an operator, worst first, and sums them up in one line.

import { html } from 'hono/html'
import { groupBy, sum } from '../base/collections.js'
import { number, plural } from '../base/text.js'
import { secondsLeft } from '../gateway/commit/growth.js'
import { isOutOfReach, isWarning, type PeerStatus, type Status } from '../gateway/operations/status.js'
import { commandToDelete, waitingFor } from '../gateway/operations/waiting.js'
import type { QueueStatus } from '../gateway/queues/status.js'
import { type Context, type Found, type Html, mark, prose, size, span, type Trouble, time } from './html.js'
import { ofCalls, ofErasures, ofExpiries, ofLostHistory } from './incidents.js'
import { ofKeys } from './keys.js'

// These thresholds match those of the ready-made alerts.
const OLD_BACKLOG_SECONDS = 15 * 60
const DRIFT_SECONDS = 60
const REFUSALS_IN_A_SLOT = 30
const FILLS_SOON_SECONDS = 86_400

/** A sender that has not offered a refused file again for this long has given it up. */
const REFUSED_FILE_MS = 3_600_000

/** The health line names this many kinds of trouble, and counts the rest. */
const KINDS_NAMED = 3

/** What the gateway's card says for some problems. Any other problem is named by its code. */
const PROBLEMS: Record<string, string> = {
  'reload-refused': 'has refused its changed settings',
  'erasure-not-journaled': 'could not write to its journal of erasures',
  'content-damaged': 'has found a damaged file',
  'directory-not-fetched': 'cannot fetch the directory',
  'directory-expiring': 'has a directory that expires soon',
}

export function troublesIn(context: Context): Trouble[] {
  const { status, now } = context
  const all = [
    ...ofGateway(status),
    ...ofCalls(context),
    ...ofExpiries(context),
    ...ofStore(context),
    ...ofShares(context),
    ...ofRefusedFiles(context),
    ofRecovery(status),
    ofLostHistory(context),
    ...ofKeys(context),
    ...ofLedgers(status),
    ...ofReplicas(status),
    ...status.peers.flatMap((peer) => ofPeer(peer, now)),
    ...status.peers.flatMap((peer) => ofErasures(context, peer, OLD_BACKLOG_SECONDS * 1000)),
    ...status.peers.flatMap((hub) => (hub.queues ?? []).flatMap((queue) => ofQueue(hub, queue))),
  ]
  return all.filter((each) => each !== undefined && each !== false).sort((a, b) => a.tone.localeCompare(b.tone))
}

export function healthLine(context: Context): Html {
  const troubles = troublesIn(context)
  const [worst] = troubles
  if (!worst) {
    const refused = sum(context.status.traffic.map((slot) => slot.refused))
    // Drops have no timestamp. If they were listed as trouble, the warning would never clear.
    const dropped = sum(context.status.peers.map((peer) => peer.dropped))
    return html`${mark('good', 'No trouble seen.')} <span>${peersInShort(context.status)}${refused > 0 && ` ${number(refused)} refused in the last hour.`}${dropped > 0 && ` ${plural(dropped, 'message')} lost at brokers since the store began.`}</span>`
  }
  const kinds = [...groupBy(troubles, ({ ofMany }) => ofMany).values()]
  const named = kinds.slice(0, KINDS_NAMED).map((kind) => {
    const { subject, state, ofMany } = kind[0] as Trouble
    return kind.length === 1 ? `${subject} ${state}.` : `${number(kind.length)} ${ofMany}.`
  })
  const rest = kinds.slice(KINDS_NAMED).flat().length
  return html`${mark(worst.tone, named[0])} <span>${named.slice(1).join(' ')}${rest > 0 && ` And ${rest} more.`}</span>`
}

export function peersInShort({ peers }: Status): string {
  const words = { up: 'up', down: 'down', unknown: 'with no recent contact', removed: 'removed' }
  const counts = Object.entries(words).flatMap(([state, word]) => {
    const { length } = peers.filter((peer) => peer.state === state)
    return length > 0 ? `${number(length)} ${word}` : []
  })
  return peers.length > 0 ? `${plural(peers.length, 'peer')}: ${counts.join(', ')}.` : 'There are no peers yet.'
}

/** The bytes until the store reaches its limit or fills its disk. */
export function roomIn({ store_bytes, store_limit_bytes, store_free_bytes }: Status): number {
  return Math.max(Math.min(store_limit_bytes - store_bytes, store_free_bytes ?? Number.POSITIVE_INFINITY), 0)
}

function ofGateway({ problems, traffic }: Status): Found {
  const refused = traffic.slice(-2).map((slot) => slot.refused)
  return [
    ...problems.map(({ code, message }): Trouble => {
      return {
        tone: isWarning(code) ? 'warn' : 'bad',
        subject: 'The gateway',
        state: PROBLEMS[code] ?? `has a problem: ${code}`,
        ofMany: 'problems affect the gateway',
        detail: prose(message),
      }
    }),
    refused.some((count) => count > REFUSALS_IN_A_SLOT) && {
      tone: 'warn',
      subject: 'The gateway',
      state: `has refused ${number(sum(refused))} envelopes in the last 10 minutes`,
      ofMany: 'runs of refusals',
      detail: 'For the senders and the reasons, see the latest decisions below, or the log.',
    },
  ]
}

/** Checks the whole store and then each shard. A topic stays in one shard, which can fill while others have room. */
function ofStore({ status, shards }: Context): Found {
  const filling = (subject: string, used: number, room: number, left = Number.POSITIVE_INFINITY): Found[number] =>
    // The forecast counts only once a quarter is used, because one burst into an empty store gives a misleading rate.
    (room < used / 9 || (left < FILLS_SOON_SECONDS && room < used * 3)) && {
      tone: 'warn',
      subject,
      state: `has ${size(room)} left`,
      ofMany: 'shards of the store are filling',
      detail: 'A full store refuses new envelopes. Deliver the backlog, prune the ledger, or give the store more room.',
    }
  if (status.problems.some(({ code }) => code === 'store-full')) return []
  const whole = filling('The store', status.store_bytes, roomIn(status), status.store_seconds_left)
  if (whole) return [whole]
  return shards.map(({ growth: { free: _, ...growth } }, index) =>
    filling(`Shard ${index} of the store`, growth.used, growth.limit - growth.used, secondsLeft([growth])),
  )
}

/**
 * Warns of senders near their quota. By default that is half of the store, and the ledger does not record the refusals.
 */
function ofShares({ setup, shards }: Context): Found {
  return [...setup.peers.values()].map((peer) => {
    const used = Math.max(...shards.map(({ peers }) => peers.get(peer.id)?.storedBytes ?? 0))
    const { peer_bytes: limit } = setup.limits(peer)
    const [tone, how] = used >= limit ? (['bad', 'used up'] as const) : (['warn', 'nearly used'] as const)
    return (
      used > limit * 0.9 && {
        tone,
        subject: peer.id,
        state: `has ${how} its share of the store`,
        ofMany: `senders have ${how} their shares of the store`,
        detail: html`Its envelopes take ${size(used)}. At ${size(limit)}, the gateway refuses new ones. Deliver the backlog, shorten <code>retention</code>, or raise <code>peer_bytes</code>.`,
      }
    )
  })
}

/** A large file is refused while much of its sender's share is free. A sender that is at its limit has a card already. */
function ofRefusedFiles({ setup, shards, now }: Context): Found {
  return [...setup.peers.values()].map((peer): Found[number] => {
    const { peer_bytes: limit } = setup.limits(peer)
    for (const { storedBytes: used, refusedFile: file } of shards.flatMap(({ peers }) => peers.get(peer.id) ?? []))
      if (file && Math.abs(now - file.at) < REFUSED_FILE_MS && used < limit && used + file.size >= limit)
        return {
          tone: 'bad',
          subject: peer.id,
          state: 'has no room for a file in its share of the store',
          ofMany: 'senders have no room for a file',
          detail: html`A file of at least ${size(file.size)} was refused at ${time(file.at)}. Its share is ${size(limit)}, of which it uses ${size(used)}. Raise <code>peer_bytes</code>${file.size < limit && html`, deliver the backlog, or shorten <code>retention</code>`}.`,
        }
    return undefined
  })
}

function ofPeer(peer: PeerStatus, now: number): Found {
  const { id: subject, state, links, backlog, parked, oldest_age_seconds: age, last_contact } = peer
  const drift = peer.clock_drift_seconds ?? 0
  const waiting = backlog > 0 && `Queued for it: ${plural(backlog, 'envelope')}, the oldest for ${span(age * 1000)}.`
  const contact = last_contact
    ? html`Last contact: ${time(last_contact)}, ${span(now - Date.parse(last_contact))} ago.`
    : 'No contact is on record.'
  return [
    state === 'down' && {
      tone: 'bad',
      subject,
      state: 'is down',
      ofMany: 'peers are down',
      detail: html`${links.map(({ via, error }) => error && html`<p><b>${via}</b> ${prose(error)}</p>`)}<p class="dim" data-key="since">${contact} ${waiting}</p>`,
    },
    peer.removed_from_directory && {
      tone: 'warn',
      subject,
      state: 'has been removed from the directory, and is cut off',
      ofMany: 'peers have been removed from the directory',
      detail: prose(
        `Run \`stampgate peer remove ${subject}\`, or keep it with \`stampgate peer update ${subject} --no-member\`.`,
      ),
      waitingFor: waitingFor(peer).count > 0 ? peer : undefined,
    },
    state === 'removed' &&
      !peer.removed_from_directory &&
      waitingFor(peer).count > 0 && {
        tone: 'warn',
        subject,
        state: 'is no longer a peer, and envelopes wait for it',
        ofMany: 'removed peers have envelopes waiting',
        detail: `Add it again, or discard them. ${waiting || ''}`,
        waitingFor: peer,
      },
    parked > 0 &&
      state !== 'removed' && {
        tone: 'warn',
        subject,
        state: `has ${plural(parked, 'envelope')} parked`,
        ofMany: 'peers have envelopes parked',
        waitingFor: peer,
      },
    backlog > 0 &&
      (state === 'up' || state === 'unknown') &&
      (isOutOfReach(peer) || age > OLD_BACKLOG_SECONDS) && {
        tone: 'warn',
        subject,
        state: 'is not taking its backlog',
        ofMany: 'peers are not taking their backlogs',
        detail: html`${waiting} ${isOutOfReach(peer) ? 'There is no link to it, so it must subscribe or pull.' : contact}`,
      },
    Math.abs(drift) > DRIFT_SECONDS && {
      tone: 'warn',
      subject,
      state: 'has a clock that differs from ours',
      ofMany: 'peers have clocks that differ from ours',
      detail: `The clocks are ${number(Math.abs(drift))} s apart, and at 300 s envelopes are refused. Check both clocks.`,
    },
  ]
}

/** A queue has its own counts, because its envelopes leave the hub's counts once another consumer has taken them. */
function ofQueue(hub: PeerStatus, queue: QueueStatus): Found {
  const { name, depth, parked, oldest_age_seconds: age, last_pull } = queue
  const subject = `Queue ${name} of ${hub.id}`
  const isAbandoned = queue.abandoned || hub.state === 'removed'
  const waiting = depth > 0 && `It holds ${plural(depth, 'envelope')}, the oldest for ${span(age * 1000)}.`
  const remedy = hub.state === 'removed' ? 'Add its hub again' : 'Start its workers'
  return [
    parked > 0 && {
      tone: 'warn',
      subject,
      state: `has ${plural(parked, 'envelope')} parked`,
      ofMany: 'queues have envelopes parked',
      waitingFor: hub,
      queue,
    },
    isAbandoned && {
      tone: 'warn',
      subject,
      state: 'is abandoned',
      ofMany: 'queues are abandoned',
      detail: html`Last pull: ${time(last_pull)}. ${waiting} ${remedy}, or run <code>${commandToDelete(hub.id, name)}</code>.`,
    },
    !isAbandoned &&
      age > OLD_BACKLOG_SECONDS && {
        tone: 'warn',
        subject,
        state: 'is falling behind',
        ofMany: 'queues are falling behind',
        detail: html`${waiting} Last pull: ${time(last_pull)}.`,
      },
  ]
}

function ofRecovery({ peers }: Status): Found[number] {
  const awaited = peers.flatMap(({ id, awaited_after_restore }) => (awaited_after_restore ? id : []))
  return (
    awaited.length > 0 && {
      tone: 'warn',
      subject: 'The gateway',
      state: `is recovering from lost history, and waits for ${awaited.length > 1 ? plural(awaited.length, 'partner') : awaited[0]}`,
      ofMany: 'recoveries',
      detail: html`${awaited.join(', ')} must first report which envelopes were erased. Until then, the restored envelopes that were exchanged with it stay parked as <code>recovering</code>. The gateway asks automatically once the link works.`,
    }
  )
}

function ofLedgers({ peers, witnesses }: Status): Found {
  return [
    ...peers.map(
      ({ id, ledger }): Found[number] =>
        ledger && {
          tone: 'bad',
          subject: id,
          state: 'has lost history from its ledger',
          ofMany: 'partners have lost history from their ledgers',
          detail: html`<p>${prose(ledger.message)} <span class="dim code">(${ledger.finding})</span></p>
<p>Sent again: ${plural(ledger.resent, 'envelope')}. Could not be sent again: ${number(ledger.lost)}.</p>
<p class="dim">Found at ${time(ledger.at)}, and shown for three days.</p>`,
        },
    ),
    ...witnesses.map(
      ({ id, state, error }): Found[number] =>
        state === 'refused' && {
          tone: 'bad',
          subject: id,
          state: 'refuses to witness our ledger',
          ofMany: 'witnesses refuse our ledger',
          detail: error && prose(error),
        },
    ),
    ...witnesses.map(
      ({ id, state, error }): Found[number] =>
        (state === 'waiting' || state === 'behind') &&
        error !== undefined && {
          tone: 'warn',
          subject: id,
          state: 'is failing as a witness',
          ofMany: 'witnesses are failing',
          detail: html`${prose(error)} Check its address under <code>witnesses</code>, or ask its operator.`,
        },
    ),
  ]
}

function ofReplicas({ replicas = [] }: Status): Found {
  return replicas.map(
    ({ id, state, problem }) =>
      state !== 'ready' && {
        tone: 'warn',
        subject: `Replica ${id}`,
        state: state === 'lost' ? 'is lost' : 'is not ready',
        ofMany: 'replicas are lost or not ready',
        detail: prose(problem?.message ?? 'It went silent without shutting down. Check its machine and its log.'),
      },
  )
}
