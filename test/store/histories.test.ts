// Seeded histories of commits, failures and restarts. After each step a store answers as the model does.
import { expect, test } from 'vitest'
import { NEVER } from '../../src/sovereignty/policy.js'
import { holdsContent } from '../../src/store/records.js'
import { dice, range } from '../support/environment.js'
import { Commit, digestOf } from './commits.js'
import { Model } from './model.js'
import { describeEachStore } from './stores.js'

const PEERS = ['a', 'a.b', 'c']
const NAMES = ['one', 'two', 'three']
const STATES = ['queued', 'delivered', 'parked', 'expired', 'discarded', 'moved']
const ALL = 1e6

/** With `isSmall`, most commits change little, as those of single posts do. */
function randomCommit(model, { below, pick, some }, isSmall = false) {
  const commit = new Commit(model.snapshot(), 1000 + model.shard.version)
  const stored = model.records({ after: 0, most: ALL })
  const held = stored.filter(holdsContent)
  const times = () => ({
    queued: below(2),
    parked: below(2),
    delivered: below(3) > 0,
    doneAt: pick([below(9000), undefined]),
  })
  const steps = {
    admit() {
      for (const _ of range(pick(isSmall ? [1, 3] : [1, 3, 31, 33, 70]))) {
        const decided = {
          messageId: `m-${below(300)}`,
          digest: digestOf(below(900)),
          expires_at: pick([below(9000), NEVER]),
        }
        const text = 'x'.repeat(below(40) ? below(300) : below(90_000))
        if (below(8)) commit.admit({ ...decided, ...times(), text, to: some(PEERS, 0.6) })
        else commit.refuse(decided)
      }
    },
    lines: () =>
      range(pick([1, isSmall ? 4 : 40])).map(() =>
        commit.entry(below(20) ? 'delivered' : 'terms', 'é'.repeat(below(4000))),
      ),
    settle() {
      const peer = pick(PEERS)
      const run = model.items(peer, { after: below(model.peers.get(peer)?.tail ?? 0), most: pick([5, 100]) })
      for (const item of some(run, pick([0.3, 1]))) commit.item({ ...item, state: pick(STATES.slice(0, pick([2, 6]))) })
    },
    redrive: () => some(held, 0.03).map(({ id }) => commit.queue(pick(PEERS), id)),
    edit: () => some(held, 0.1).map((record) => commit.record({ ...record, ...times(), parkedUntil: below(9000) })),
    erase: () => some(held, pick([0.05, 0.9])).map((record) => commit.erase(record)),
    forget: () =>
      some(stored, pick([0.2, 1])).map((each) => holdsContent(each) || commit.records.set(each.id, undefined)),
    prune: () => commit.pruneThrough(Math.min(model.shard.floor.seq + below(100), model.shard.head.seq)),
    name: () => commit.name(pick(PEERS), pick(NAMES), pick([below(100), undefined])),
    note: () => commit.notes.set(pick(NAMES), pick([{ count: below(100) }, undefined])),
    alias: (alias = `alias ${below(9)}`) => commit.aliases.push({ hub: pick(PEERS), alias, id: `own ${alias}` }),
  }
  const { forget, prune, ...others } = steps
  for (const step of some(Object.values(isSmall && below(30) ? others : steps), 0.4)) step()
  return commit
}

async function expectSame(store, model, { below, pick, some }) {
  const { head, floor } = model.shard
  const ids = some(range(head.seq + 40), 0.1)
  const peer = pick(PEERS)
  const tail = model.peers.get(peer)?.tail ?? 0
  const first = floor.seq + 1 + below(head.seq - floor.seq)
  const [now, retention] = [below(12_000), pick([0, 2000])]
  const questions = [
    ['snapshot'],
    ['records', ids.toReversed()],
    [
      'find',
      { messageIds: range(20).map(() => `m-${below(300)}`), digests: range(40).map(() => digestOf(below(900))) },
    ],
    ['records', { after: below(head.seq), most: pick([1, 32, 70]) }],
    ['contents', ids],
    ['nextErasure', retention],
    ...[undefined, 'queued', 'parked'].map((state) => [
      'items',
      peer,
      { after: below(tail), most: pick([1, 33, 70]), state },
    ]),
    ['items', peer, some(range(tail + 40), 0.2)],
    ['lines', first, first + below(80), ALL],
    ['termsBefore', below(head.seq + 2)],
    ['consumers', peer, pick(NAMES)],
    ['aliases', peer, range(9).map((index) => `alias ${index}`)],
    ['note', pick(NAMES)],
  ]
  const given = await Promise.all(questions.map(([method, ...args]) => store[method](...args)))
  for (const [index, [method, ...args]] of questions.entries())
    expect(given[index], `${method} at version ${model.shard.version}`).toEqual(model[method](...args))

  // These answers have no order.
  expect(new Set(await store.consumers(peer))).toEqual(new Set(model.consumers(peer)))
  const byPlace = (items) => items.toSorted((a, b) => a.position - b.position || a.peer.localeCompare(b.peer))
  expect(byPlace(await store.itemsOf(ids))).toEqual(byPlace(model.itemsOf(ids)))
  const most = pick([1, 3, 40, ALL])
  const due = (await store.dueForErasure(now, retention, most)).toSorted((a, b) => a.id - b.id)
  const allDue = model.dueForErasure(now, retention)
  expect(due).toEqual(allDue.filter(({ id }) => due.some((each) => each.id === id)))
  expect(due).toHaveLength(Math.min(most, allDue.length))
}

describeEachStore((make) => {
  test.each(range(4, 1))('history %i', async (seed) => {
    const isSmall = seed === 4
    const random = dice(seed)
    const [place, model] = [await make(), new Model()]
    let store = await place.open()
    for (const _ of range(isSmall ? 200 : 40)) {
      const commit = randomCommit(model, random, isSmall)
      const fault = random.pick([{ afterWrites: random.below(30) }, { landed: true }, ...Array(5)])
      if (fault) {
        await place.failNext(fault)
        await expect(store.commit(commit)).rejects.toThrow('disk has failed')
      } else await store.commit(commit)
      if (!fault || fault.landed) model.commit(commit)
      if (random.below(8) === 0) await store.scrub()
      if (random.below(6) === 0) store = await place.open()
      await expectSame(store, model, random)
    }
    expect(await store.records({ after: 0, most: ALL })).toEqual(model.records({ after: 0, most: ALL }))
    for (const peer of PEERS)
      expect(await store.items(peer, { after: 0, most: ALL })).toEqual(model.items(peer, { after: 0, most: ALL }))
    expect([model.shard.head.seq > 200, (await store.space(0)).damage]).toEqual([true, undefined])
  })
})
