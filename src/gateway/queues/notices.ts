// Leases a hub's erasure notices to the workers of one queue. A notice is offered until a worker answers it.

import type { LeasedErasure } from '../../client/queue-protocol.js'
import { hasDeliveryLink } from '../../config/setup.js'
import { byId, type ErasableRecord, isErasable, type Notice, type Untold } from '../../store/records.js'
import type { NoticeLease } from '../../store/work.js'
import { untoldAt } from '../consumers/consumers.js'
import type { ShardContext } from '../context.js'
import { delayAfterAttempts } from '../delivery/retry.js'
import { reviseUntold } from '../erasure/notices.js'
import { noticeOf, pendingErasures, UNSUPPORTED } from '../erasure/requests.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { type LeaseId, noticeTag, writeLeaseId } from './lease-ids.js'
import type { Answer, Ignored } from './outcomes.js'
import type { WorkQueue } from './work-queue.js'

/** While this many notices are unanswered, no further one is offered. */
const MAX_UNANSWERED = 1000

interface StoredNotice {
  notice: Notice
  record: ErasableRecord
}

/** `hasMore` says that there are further notices to look at, for which this commit had no time. */
export async function leaseNotices(
  queue: WorkQueue,
  { store, index: shard }: ShardContext,
  { max, seconds }: { max: number; seconds: number },
): Promise<{ erasures: LeasedErasure[]; hasMore: boolean }> {
  const hasMore = await takeNewNotices(queue)
  const due = queue.progress.notices.filter((lease) => queue.isDue(lease)).slice(0, max)
  if (due.length === 0) return { erasures: [], hasMore }

  const open = (await noticesAt(queue, due)).filter(({ record }) => isUntold(queue, record))
  const before = new Map(due.map((lease) => [lease.position, lease]))
  const leases = open.map(({ notice: { position } }): NoticeLease => {
    const { first, attempt } = before.get(position) as NoticeLease
    return { position, first, attempt: attempt + 1, until: queue.now + seconds * 1000, seconds }
  })
  queue.update({ notices: [...queue.progress.notices.filter(({ position }) => !before.has(position)), ...leases] })
  const records = open.map(({ record }) => record)
  const pending = await pendingErasures(store, records, queue.tx.setup)
  const erasures = pending.map((erasure, index) => {
    const { position, attempt } = leases[index] as NoticeLease
    const tag = noticeTag(records[index] as ErasableRecord)
    return { lease: writeLeaseId({ shard, queue: queue.id, position, tag, attempt }), ...noticeOf(erasure) }
  })
  return { erasures, hasMore: hasMore || open.length < due.length }
}

/** `park` means that the worker cannot act on notices. */
export async function answerNotices(queue: WorkQueue, ids: LeaseId[], { type, seconds }: Answer): Promise<Ignored[]> {
  if (ids.length === 0) return []
  const leases = new Map(queue.progress.notices.map((lease) => [lease.position, lease]))
  const stored = new Map((await noticesAt(queue, ids)).map((each) => [each.notice.position, each]))
  const answered: StoredNotice[] = []
  const ignored = ids.map(({ position, tag, attempt }): Ignored => {
    const [lease, known] = [leases.get(position), stored.get(position)]
    if (position > queue.progress.noticeCursor || (known && noticeTag(known.record) !== tag)) return 'unknown-lease'
    if (!lease || attempt < lease.first) return type === 'ack' ? undefined : 'lease-ended'
    const isLive = attempt === lease.attempt && lease.seconds !== undefined && lease.until > queue.now
    if (!isLive && type !== 'ack') return 'lease-ended'
    if (type === 'extend')
      leases.set(position, { ...lease, until: queue.now + (seconds ?? (lease.seconds as number)) * 1000 })
    else if (type === 'retry')
      leases.set(position, {
        ...lease,
        seconds: undefined,
        until: queue.now + delayAfterAttempts(attempt - lease.first + 1),
      })
    else if (leases.delete(position) && known) answered.push(known)
    return undefined
  })
  queue.update({ notices: [...leases.values()] })
  for (const { notice, record } of answered)
    reviseUntold(queue.tx, record, notice, (untold) =>
      untold.flatMap((each) => (!isFor(queue, each) ? each : type === 'ack' ? [] : { ...each, code: UNSUPPORTED })),
    )
  return ignored
}

/**
 * One worker may act on a notice while another is still storing the envelope. So a notice that has already been offered
 * is offered once more when a worker has finished with its envelope.
 */
export async function repeatOvertakenNotices(queue: WorkQueue): Promise<void> {
  const { tx, hub, progress, consumer: name } = queue
  if (progress.noticeCursor === 0 || queue.finishedWith.size === 0) return
  const erased = byId((await tx.records([...queue.finishedWith])).filter(isErasable).filter(({ erasure }) => erasure))
  for (const notice of erased.size > 0 ? await tx.itemsOf([...erased.keys()], 'notice') : []) {
    const { peer, position, envelope } = notice
    if (peer !== hub || position > progress.noticeCursor) continue
    reviseUntold(tx, erased.get(envelope) as ErasableRecord, notice, (untold) => [
      ...untold.filter((each) => each.name !== name),
      { hub, name },
    ])
    // Each attempt takes a commit, so no earlier attempt has a number as high as the store's version.
    const others = progress.notices.filter((lease) => lease.position !== position)
    queue.update({
      notices: [...others, { position, first: tx.shard.version + 1, attempt: tx.shard.version, until: 0 }],
    })
  }
}

/** Moves the notice cursor by one step. Returns whether it could move further. */
async function takeNewNotices(queue: WorkQueue): Promise<boolean> {
  const { tx, hub, progress } = queue
  const room = Math.min(MAX_UNANSWERED - progress.notices.length, ITEMS_PER_STEP)
  if (room <= 0 || progress.noticeCursor >= (tx.peer(hub).notices?.tail ?? 0)) return false
  // This commit may have queued a notice again, and the store does not list that one as queued yet.
  const state = tx.changes.notices.has(hub) ? 'any' : 'queued'
  const { items, last, isEnd } = await tx.feed(hub, progress.noticeCursor, room, state, 'notice')
  if (last === undefined) return false
  const queued = items.filter((notice) => notice.state === 'queued')
  const ours = (await withRecords(queue, queued)).filter(({ record }) => isUntold(queue, record))
  const added = ours.map(({ notice: { position } }) => ({ position, first: 1, attempt: 0, until: 0 }))
  queue.update({ noticeCursor: last, notices: [...progress.notices, ...added] })
  return !isEnd
}

async function noticesAt(queue: WorkQueue, leases: { position: number }[]): Promise<StoredNotice[]> {
  const positions = leases.map(({ position }) => position)
  return positions.length > 0 ? withRecords(queue, await queue.tx.itemsAt(queue.hub, positions, 'notice')) : []
}

async function withRecords({ tx }: WorkQueue, notices: Notice[]): Promise<StoredNotice[]> {
  const records = byId((await tx.records(notices.map(({ envelope }) => envelope))).filter(isErasable))
  return notices.flatMap((notice) => {
    const record = records.get(notice.envelope)
    return record ? { notice, record } : []
  })
}

function isUntold(queue: WorkQueue, { erasure }: ErasableRecord): boolean {
  return untoldAt(erasure, queue.hub).some((each) => isFor(queue, each))
}

/** If it is not known which consumer of a hub without a link has had an envelope, any consumer may answer. */
function isFor({ tx, hub, consumer }: WorkQueue, { name }: Untold): boolean {
  return name === undefined ? !hasDeliveryLink(tx.setup.peers.get(hub)) : name === consumer
}
