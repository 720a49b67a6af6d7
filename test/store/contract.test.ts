// What src/store/store.ts promises, method by method.
import { expect, inject, test } from 'vitest'
import { NEVER } from '../../src/sovereignty/policy.js'
import { DELETED } from '../../src/store/records.js'
import { NEW_PEER, NEW_SHARD } from '../../src/store/state.js'
import { foundIn } from '../support/data-folder.js'
import { range } from '../support/environment.js'
import { Commit, contentOf, digestOf, write } from './commits.js'
import { describeEachStore } from './stores.js'

const DAY = 86_400_000
const ids = (records) => records.map(({ id }) => id)
const positions = (items) => items.map(({ position }) => position)
const places = (items) => items.map(({ peer, position }) => `${peer} ${position}`).sort()

/** One answer of every kind, about what `everything` writes. */
async function answers(store) {
  const all = range(100, 1)
  return {
    snapshot: await store.snapshot(),
    records: await store.records(all),
    byId: await store.find({ messageIds: all.map((id) => `m-${id}`) }),
    byDigest: await store.find({ digests: all.map(digestOf) }),
    after: await store.records({ after: 0, most: 100 }),
    contents: await store.contents(all),
    due: ids(await store.dueForErasure(NEVER, 0, 100)).sort(),
    next: await store.nextErasure(0),
    feed: await store.items('a', { after: 0, most: 100 }),
    queued: await store.items('a', { after: 0, most: 100, state: 'queued' }),
    itemsAt: await store.items('a', all),
    itemsOf: places(await store.itemsOf(all)),
    lines: [await store.lines(1, 100, 1e6), await store.lines(50, 100, 1e6)],
    terms: await store.termsBefore(100),
    hashes: await store.hashes(range(200)),
    consumers: [await store.consumers('a', 'n'), (await store.consumers('a')).length],
    aliases: await store.aliases('hub', ['alias 1', 'alias 2']),
    note: await store.note('note'),
  }
}

/** Changes of every kind. The second round also alters and removes some of the first. */
function everything(commit, round, earlier = []) {
  commit.entry('terms')
  const records = range(40).map(() => commit.admit({ to: ['a', 'b'], expires_at: 9000 - round }))
  commit.name('a', 'n', round)
  commit.name('a', `n${round}`, round)
  commit.aliases.push({ hub: 'hub', alias: `alias ${round}`, id: 'own' })
  commit.notes.set('note', round)
  for (const record of earlier.slice(0, 5)) commit.erase(record)
  for (const { id } of earlier.slice(0, 2)) commit.records.set(id, undefined)
  if (earlier.length > 0) commit.pruneThrough(10)
  return records
}

describeEachStore((make) => {
  const opened = async () => (await make()).open()

  test.runIf(inject('store') === 'postgres')(
    'readers and addressees are encrypted, and plain ones still open',
    async () => {
      const place = await make()
      const store = await place.open()
      const members = [{ addressee: 'SECRET' }, { readers: ['SECRET', 'acme.hub'] }]
      const common = { expires_at: 5000, about: { subjects: [digestOf('person')] } }
      const records = await write(store, (commit) => members.map((each) => commit.admit({ ...common, ...each })))
      const expectReadable = async () => {
        expect(await store.records(ids(records))).toEqual(records)
        expect(await store.find({ digests: records.map(({ digest }) => digest) })).toEqual(records)
        expect(await store.recordsAbout(digestOf('person'), { after: 0, most: 9 })).toEqual(records)
        expect(await store.dueForErasure(5000, 0, 9)).toEqual(records)
      }
      await expectReadable()
      expect(JSON.stringify(await place.sql((schema) => `SELECT record FROM ${schema}records`))).not.toContain('SECRET')

      for (const record of records)
        await place.sql(
          (schema) => `UPDATE ${schema}records SET record = '${JSON.stringify(record)}' WHERE id = ${record.id}`,
        )
      await expectReadable()
    },
  )

  test('a new store is empty and sound, and has an id of its own that lasts', async () => {
    const place = await make()
    const store = await place.open()
    expect(await answers(store)).toEqual({
      snapshot: { shard: NEW_SHARD, peers: new Map() },
      ...Object.fromEntries(
        ['records', 'byId', 'byDigest', 'after', 'due', 'feed', 'queued', 'itemsAt', 'itemsOf'].map((key) => [key, []]),
      ),
      contents: new Map(),
      next: Number.POSITIVE_INFINITY,
      lines: [[], []],
      consumers: [[], 0],
      aliases: new Map(),
      hashes: new Map(),
    })
    expect((await store.space(0)).damage).toBeUndefined()
    expect((await place.open()).id).toBe(store.id)
    expect((await opened()).id).not.toBe(store.id)
  })

  test('a commit outlasts a restart, and reading changes nothing', async () => {
    const place = await make()
    const store = await place.open()
    await write(store, (commit) => everything(commit, 1))
    const before = await answers(store)
    expect(before).toMatchObject({ snapshot: { shard: { version: 1, head: { seq: 41 } } }, next: 8999, note: 1 })
    expect([await answers(store), await answers(await place.open())]).toEqual([before, before])
  })

  test('a snapshot has the last state of each peer', async () => {
    const store = await opened()
    const names = ['a', 'a.b', 'did:mf:hub.c', '__proto__']
    await write(store, ({ peers }) => names.map((name) => peers.set(name, { ...NEW_PEER, received: 1 })))
    const changed = { ...NEW_PEER, parked: { 'no-route': 2 }, openRanges: { '': { count: 1, epoch: 2 } } }
    await write(store, ({ peers }) => peers.set('a', changed))
    expect((await store.snapshot()).peers).toEqual(
      new Map(names.map((name) => [name, name === 'a' ? changed : { ...NEW_PEER, received: 1 }])),
    )
  })

  test('records are read by id and in runs, from any place and across gaps', async () => {
    const store = await opened()
    const first = await write(store, (commit) => range(70).map((n) => (n % 9 ? commit.admit() : commit.refuse())))
    await write(store, (commit) => range(200).map(() => commit.entry()))
    const all = [...first, ...(await write(store, (commit) => range(3).map(() => commit.admit())))]
    expect(await store.records([272, 32, 0, 31, 100, 999, 33])).toEqual([all[71], all[31], all[30], all[32]])
    for (const after of [0, 30, 31, 32, 63, 64, 69, 70, 271, 273])
      for (const most of [1, 32, 33, 500])
        expect(await store.records({ after, most })).toEqual(all.filter(({ id }) => id > after).slice(0, most))
  })

  test('find gives each match once, oldest first, and no near miss', async () => {
    const store = await opened()
    const twin = `${digestOf(1).slice(0, -1)}${digestOf(1).endsWith('0') ? 1 : 0}`
    const messageId = 'it\'s "100%" 😀'
    await write(store, (commit) => [commit.admit({ messageId }), commit.admit({ digest: twin }), commit.admit()])
    await write(store, (commit) => [commit.refuse({ messageId }), commit.admit({ digest: digestOf(3) })])
    const found = async (lookup) => ids(await store.find(lookup))
    expect(await found({ messageIds: [messageId, messageId] })).toEqual([1, 4])
    expect(await found({ digests: [digestOf(1)] })).toEqual([1])
    expect(await found({ messageIds: ['m-5', 'm-2'], digests: [digestOf(3)] })).toEqual([2, 3, 5])
    expect(await found({ messageIds: ['M-2', 'm-', digestOf(1)], digests: [digestOf(9)] })).toEqual([])
    expect(await found({})).toEqual([])
  })

  test('a commit and a question may each be about thousands', async () => {
    const store = await opened()
    const all = await write(store, (commit) => range(2000).map(() => commit.admit({ to: ['a'] })))
    const lookup = { messageIds: all.map(({ messageId }) => messageId), digests: all.map(({ digest }) => digest) }
    expect(ids(await store.find(lookup))).toEqual(ids(all))
    expect([...(await store.contents(ids(all))).keys()]).toEqual(ids(all))
    expect(positions(await store.itemsOf(ids(all))).sort((a, b) => a - b)).toEqual(ids(all))
  })

  test('content of any size comes back as it was, and erasing some leaves its neighbours', async () => {
    const place = await make()
    const store = await place.open()
    const texts = ['', 'tab\t line\n nul\0 \u2028 é 😀', ...[4000, 65_000, 1_600_000, 30_000, 30_000, 30_000, 1]].map(
      (each) => (typeof each === 'string' ? each : 'x'.repeat(each)),
    )
    const expected = new Map(texts.map((text, index) => [index + 1, contentOf(index + 1, text)]))
    expected.set(2, { ...expected.get(2), chain: '', fingerprint: digestOf(2) })
    const records = await write(store, (commit) => {
      const records = texts.map((text) => commit.admit({ text }))
      commit.contents.set(2, expected.get(2))
      return records
    })
    for (const id of [7, 1, 5, 9]) {
      expect(await store.contents(range(12))).toEqual(expected)
      await write(store, (commit) => commit.erase(records[id - 1]))
      expected.delete(id)
    }
    expect(await (await place.open()).contents(range(12).reverse())).toEqual(expected)
  })

  test('after a scrub, erased content is in no file, and space is given back', async () => {
    const place = await make()
    const store = await place.open()
    const empty = await store.space(0)
    const records = await write(store, (commit) =>
      ['ERASED', 'KEPT'].map((text, index) => commit.admit({ text: text.repeat(index ? 1 : 100_000) })),
    )
    const full = await store.space(1000)
    expect([empty.hasRoom, full.hasRoom, full.used - empty.used > 600_000]).toEqual([true, true, true])
    await write(store, (commit) => commit.erase(records[0]))
    await store.scrub()
    expect(full.used - (await store.space(0)).used).toBeGreaterThan(500_000)
    expect(await store.contents([1, 2])).toEqual(new Map([[2, contentOf(2, 'KEPT')]]))
    if (place.dir) expect(foundIn(place.dir, ['ERASED', 'KEPT'])).toEqual(['KEPT'])
  })

  test('content falls due at its expiry, when it is given up, or after retention', async () => {
    const store = await opened()
    const [expiring] = await write(store, (commit) => [
      commit.admit({ expires_at: 5000 }),
      commit.admit({ queued: 0, parked: 1, parkedUntil: 6000 }),
      commit.admit({ queued: 0, delivered: true, doneAt: 4000 }),
      commit.admit({ queued: 0, doneAt: 8000 }),
      commit.admit({ parked: 1, parkedUntil: 1 }),
      commit.admit({ expires_at: 1, size: 0 }),
      commit.refuse({ expires_at: 1 }),
    ])
    const due = async (now) => ids(await store.dueForErasure(now, 3000, 10)).sort()
    expect(await Promise.all([4999, 5000, 6000, 6999, 7000, 8000, 1e15].map(due))).toEqual(
      [0, 1, 2, 2, 3, 4, 4].map((count) => range(count, 1)),
    )
    expect([await store.nextErasure(3000), await store.nextErasure(500)]).toEqual([5000, 4500])
    await write(store, (commit) => commit.erase(expiring))
    expect([await store.nextErasure(3000), await due(6000)]).toEqual([6000, [2]])
  })

  test('what is due can be asked of the records after any one', async () => {
    const store = await opened()
    await write(store, (commit) => range(70, 1).map((id) => commit.admit({ expires_at: id })))
    for (const after of [1, 30, 31, 32, 69]) {
      expect(await store.nextErasure(0, after)).toBe(after + 1)
      expect(ids(await store.dueForErasure(70, 0, 99, after)).sort()).toEqual(range(70 - after, after + 1).sort())
    }
    expect(await store.nextErasure(0, 70)).toBe(Number.POSITIVE_INFINITY)
  })

  test('as many are due as were asked for, also where each is due for two reasons', async () => {
    const store = await opened()
    await write(store, (commit) => {
      for (const index of range(6)) {
        commit.admit({ queued: 0, delivered: true, doneAt: index, expires_at: index < 2 ? 100 : NEVER })
        for (const _ of range(40)) commit.entry()
      }
    })
    for (const most of range(7, 1))
      expect(new Set(ids(await store.dueForErasure(100, 0, most))).size).toBe(Math.min(most, 6))
  })

  test('a feed is read in order from any place, whole or by state, and apart from other feeds', async () => {
    const store = await opened()
    await write(store, (commit) => range(300).map((n) => commit.admit({ to: n % 2 ? ['a', 'a.b'] : ['a'] })))
    const stateAt = (at) => ([1, 31, 32, 64, 299].includes(at) ? 'parked' : at % 97 === 0 ? 'queued' : 'delivered')
    const all = (await store.items('a', { after: 0, most: 1000 })).map((item) => ({
      ...item,
      state: stateAt(item.position),
    }))
    expect(positions(all)).toEqual(range(300, 1))
    await write(store, (commit) => all.map((item) => commit.item(item)))
    for (const only of [undefined, 'queued', 'parked'])
      for (const after of [0, 30, 31, 32, 64, 299, 300, 999])
        for (const most of [1, 2, 33])
          expect(await store.items('a', { after, most, state: only })).toEqual(
            all.filter(({ position, state }) => position > after && state === (only ?? state)).slice(0, most),
          )
    expect(await store.items('a', [300, 0, 32, 301, 31])).toEqual([all[299], all[31], all[30]])
    expect(positions(await store.items('a.b', { after: 0, most: 1000, state: 'queued' }))).toEqual(range(150, 1))
    expect(await store.items('nobody', { after: 0, most: 10 })).toEqual([])
  })

  test("an envelope's items are found in every feed, and go with its record", async () => {
    const store = await opened()
    await write(store, (commit) => range(3).map(() => commit.admit({ to: ['a', 'b'] })))
    const [item] = await store.items('a', [2])
    await write(store, (commit) => [commit.item({ ...item, state: 'moved' }), commit.queue('a', 2)])
    expect(places(await store.itemsOf([2, 9]))).toEqual(['a 2', 'a 4', 'b 2'])

    await write(store, (commit) => [commit.item({ ...item, state: 'delivered' }), commit.records.set(2, undefined)])
    expect(places(await store.itemsOf([1, 2]))).toEqual(['a 1', 'b 1'])
    expect([
      positions(await store.items('a', { after: 0, most: 9 })),
      positions(await store.items('b', { after: 0, most: 9 })),
    ]).toEqual([
      [1, 3],
      [1, 3],
    ])
    expect(ids(await store.find({ messageIds: ['m-1', 'm-2'], digests: [digestOf(2)] }))).toEqual([1])
  })

  test("notices are read by type, apart from the peer's envelopes, and go with their record", async () => {
    const place = await make()
    const store = await place.open()
    await write(store, (commit) => range(2).map(() => commit.admit({ to: ['a'] })))
    const notices = [
      { type: 'notice', peer: 'a', position: 1, envelope: 2, state: 'queued', queuedAt: 5 },
      { type: 'notice', peer: 'a', position: 2, envelope: 1, state: 'parked', queuedAt: 6, settledAt: 7, code: 'no' },
    ]
    await write(store, (commit) => notices.map((notice) => commit.item(notice)))
    const reopened = await place.open()
    expect(await reopened.items('a', { after: 0, most: 9 }, 'notice')).toEqual(notices)
    expect(await reopened.items('a', { after: 0, most: 9, state: 'parked' }, 'notice')).toEqual([notices[1]])
    expect(await reopened.itemsOf([2], 'notice')).toEqual([notices[0]])
    expect(await reopened.itemsOf([2])).toMatchObject([{ peer: 'a', position: 2, tag: 'tag 2' }])
    expect(await reopened.items('a', { after: 0, most: 9 })).toMatchObject([{ tag: 'tag 1' }, { tag: 'tag 2' }])
    await write(reopened, (commit) => commit.records.set(2, undefined))
    expect(await reopened.items('a', { after: 0, most: 9 }, 'notice')).toEqual([notices[1]])
  })

  test('ledger lines are read from any place, in pieces of about a size', async () => {
    const store = await opened()
    const all = []
    for (const [count, length] of [
      [3, 10],
      [200, 1000],
      [1, 200_000],
      [2, 10],
    ])
      await write(store, (commit) => {
        for (const _ of range(count)) commit.entry('delivered', 'é'.repeat(length))
        all.push(...commit.lines)
      })
    for (const first of [1, 3, 4, 66, 67, 204, 206])
      for (const last of [first - 1, first, first + 1, 999])
        expect(await store.lines(first, last, 1e9)).toEqual(all.slice(first - 1, last))
    const pieces = []
    while (pieces.flat().length < all.length) pieces.push(await store.lines(pieces.flat().length + 1, 999, 1))
    expect([pieces.flat(), pieces.length > 2, await store.lines(207, 999, 1e9)]).toEqual([all, true, []])
  })

  test('pruning takes the lines that it names, and leaves the terms', async () => {
    const store = await opened()
    const all = await write(store, (commit) => {
      for (const seq of range(20, 1)) commit.entry([2, 7].includes(seq) ? 'terms' : 'delivered')
      return commit.lines
    })
    for (const through of [5, 5, 3, 19, 20]) {
      const floor = Math.max(through, (await store.snapshot()).shard.floor.seq)
      await write(store, (commit) => [commit.pruneThrough(floor), Object.assign(commit, { dropLinesThrough: through })])
      expect([await store.lines(floor, 99, 1e6), await store.lines(floor + 1, 99, 1e6)]).toEqual([[], all.slice(floor)])
    }
    const termsBefore = async (seq) => (await store.termsBefore(seq))?.seq
    expect(await Promise.all([1, 2, 3, 7, 8, 99].map(termsBefore))).toEqual([undefined, undefined, 2, 2, 7, 7])
  })

  test("the trees' hashes are found by place, across commits of any size, a new tree and pruning", async () => {
    const store = await opened()
    const written = new Map()
    for (const [count, type] of [[1], [2], [700], [5], [1, 'restored'], [300]])
      await write(store, (commit) => {
        for (const _ of range(count)) commit.entry(type)
        for (const [index, hash] of commit.hashes.list.entries()) written.set(commit.hashes.first + index, hash)
      })
    await write(store, (commit) => commit.pruneThrough(1000))
    expect(written.size).toBeGreaterThan(1000)
    expect(await store.hashes(range(2100).reverse())).toEqual(written)
  })

  test('consumers are kept for each peer, changed and deleted', async () => {
    const store = await opened()
    await write(store, (commit) =>
      ['n', 'N', '007', '7', '', DELETED].map((name, position) => commit.name('a', name, position)),
    )
    await write(store, (commit) => [commit.name('a', 'N', 50), commit.name('a', '7'), commit.name('b', 'n', 9)])
    await write(store, (commit) => commit.name('b', 'never'))
    const offsetOf = async (peer, name) => (await store.consumers(peer, name))[0]?.offset
    const read = (peer) => Promise.all(['n', 'N', '007', '7'].map((name) => offsetOf(peer, name)))
    expect([await read('a'), await read('b')]).toEqual([
      [0, 50, 2, undefined],
      [9, undefined, undefined, undefined],
    ])
    expect([await offsetOf('a', ''), await offsetOf('a', DELETED)]).toEqual([4, 5])
    const all = await Promise.all(['a', 'b', 'c'].map((peer) => store.consumers(peer)))
    expect([all[0].length, all[1], all[2]]).toEqual([5, [{ name: 'n', offset: 9, sent: [{ from: 0, to: 9 }] }], []])
  })

  test("aliases give a hub its own ids back for 30 days, and the ids are not in the store's files", async () => {
    const place = await make()
    const store = await place.open()
    const own = new Map([
      ['short', 'OWN-ID'],
      ['long', 'é😀'.repeat(40)],
      ['marked', '\ufeffid'],
    ])
    const add = (hub, pairs, at) =>
      write(store, ({ aliases }) => aliases.push(...[...pairs].map(([alias, id]) => ({ hub, alias, id }))), at)
    await add('a', own, DAY)
    await add('b', [['short', 'other']], 31 * DAY)
    expect(await store.aliases('a', [...own.keys(), 'unknown'])).toEqual(own)
    expect(await store.aliases('b', [...own.keys()])).toEqual(new Map([['short', 'other']]))
    if (place.dir) expect(foundIn(place.dir, ['OWN-ID'])).toEqual([])
    await add('b', own, 31 * DAY + 1)
    expect(await store.aliases('a', [...own.keys()])).toEqual(new Map())
  })

  test("notes hold any JSON, apart from the store's own state", async () => {
    const store = await opened()
    const notes = { shard: 0, owner: false, 'peer a': '', nested: { list: [1.5, null, 'é'] }, gone: 1 }
    await write(store, (commit) => Object.entries(notes).map((note) => commit.notes.set(...note)))
    await write(store, (commit) => commit.notes.set('gone', undefined))
    for (const [name, value] of Object.entries({ ...notes, gone: undefined }))
      expect(await store.note(name)).toEqual(value)
    expect(await store.snapshot()).toMatchObject({ shard: { version: 2 }, peers: new Map() })
  })

  test('a commit that does not follow the last one is a conflict, and writes nothing', async () => {
    const store = await opened()
    const empty = await store.snapshot()
    const rivals = [1, 2].map((round) => {
      const commit = new Commit(empty)
      everything(commit, round)
      return commit
    })
    const outcomes = await Promise.allSettled(rivals.map((commit) => store.commit(commit)))
    expect(outcomes.map(({ reason }) => reason?.code ?? 'landed').sort()).toEqual(['landed', 'store-conflict'])
    const before = await answers(store)
    expect(before.note).toBe(outcomes.findIndex(({ reason }) => !reason) + 1)
    const early = new Commit({ ...before.snapshot, shard: { ...before.snapshot.shard, version: 2 } })
    everything(early, 3)
    for (const commit of [...rivals, early])
      await expect(store.commit(commit)).rejects.toMatchObject({ code: 'store-conflict' })
    expect(await answers(store)).toEqual(before)
  })

  /** A store with one round written, the commit of a second, and what a store answers where that simply lands. */
  async function beforeSecondRound() {
    const [place, undisturbed] = [await make(), await opened()]
    const store = await place.open()
    const [earlier] = await Promise.all([store, undisturbed].map((each) => write(each, (one) => everything(one, 1))))
    const commit = new Commit(await store.snapshot())
    everything(commit, 2, earlier)
    await undisturbed.commit(commit)
    return { place, store, commit, before: await answers(store), after: await answers(undisturbed) }
  }

  test('nothing of a commit that fails is seen, wherever it fails, and it can be made again', async () => {
    const { place, store, commit, before, after } = await beforeSecondRound()
    for (const afterWrites of [...range(16).map((index) => index * 3), 1e6]) {
      await place.failNext({ afterWrites })
      await expect(store.commit(commit)).rejects.toThrow('disk has failed')
      expect(await answers(store), `after ${afterWrites} writes`).toEqual(before)
    }
    await store.commit(commit)
    expect([await answers(store), await answers(await place.open())]).toEqual([after, after])
  })

  test('all of a commit that lands but reports failure is seen, and it cannot land twice', async () => {
    const { place, store, commit, after } = await beforeSecondRound()
    await place.failNext({ landed: true })
    await expect(store.commit(commit)).rejects.toThrow('disk has failed')
    expect(await answers(store)).toEqual(after)
    await expect(store.commit(commit)).rejects.toMatchObject({ code: 'store-conflict' })
    expect([await answers(store), await answers(await place.open())]).toEqual([after, after])
  })
})
