// A dump is read in steps while the store changes between them.
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Sqlite } from '../../src/node/sqlite.js'
import { applyBatch, dump } from '../../src/store/sqlite/dump.js'
import { dice, range, scratch } from '../support/environment.js'

/** One table for each kind of key that a store has. */
const TABLES = {
  contents: '(first INTEGER PRIMARY KEY, body BLOB)',
  pages: '(owner TEXT, page INTEGER, members BLOB)',
  keys: '(key INTEGER, id INTEGER, PRIMARY KEY (key, id)) WITHOUT ROWID',
  facts: '(name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID',
}

function open(use) {
  const sql = new Sqlite(join(scratch(), 'store.db'), use)
  onTestFinished(() => sql.close())
  return sql
}

function newStore() {
  const sql = open('scratch')
  for (const [name, columns] of Object.entries(TABLES)) sql.run(`CREATE TABLE ${name} ${columns}`)
  sql.run('CREATE UNIQUE INDEX by_page ON pages (owner, page)')
  return sql
}

function change(sql, { below, pick }) {
  const [key, bytes] = [below(40), Buffer.alloc(below(4) * 700, below(256))]
  const [statement, ...values] = pick([
    ['INSERT OR REPLACE INTO contents VALUES (?, ?)', key, bytes],
    ['UPDATE OR REPLACE contents SET first = ? WHERE first = ?', key, below(40)],
    ['INSERT INTO pages VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET members = ?3', pick(['', 'a']), key, bytes],
    ['INSERT OR REPLACE INTO pages VALUES (?, ?, NULL)', 'a', key],
    ['INSERT OR IGNORE INTO keys VALUES (?, ?)', 2 ** 47 + key, below(3)],
    [
      'INSERT INTO facts VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2',
      pick([`é\n${key}`, `${key}`]),
      `${below(99)}`,
    ],
    ['DELETE FROM contents WHERE first = ?', key],
    ['DELETE FROM pages WHERE page = ?', key],
    ['DELETE FROM keys WHERE key = ?', 2 ** 47 + key],
    ['DELETE FROM facts WHERE name = ?', `${key}`],
  ])
  sql.run(statement, ...values)
}

const hex = (_, value) => (value instanceof ArrayBuffer ? Buffer.from(value).toString('hex') : value)
const stateOf = (sql) =>
  JSON.stringify(
    ['sqlite_master', ...Object.keys(TABLES)].map((name) =>
      sql.all(`SELECT ${name === 'sqlite_master' ? 'name, sql' : '*'} FROM ${name} ORDER BY 1, 2`),
    ),
    hex,
  )
const temporary = (sql) => sql.all('SELECT name FROM sqlite_temp_master')

test('each of two dumps gives the store as it was at one moment, whatever is written meanwhile', () => {
  for (const seed of range(5)) {
    const [random, store] = [dice(seed), newStore()]
    for (const _ of range(300)) change(store, random)
    const states = new Set()
    const dumps = range(2).map(() => ({ batches: dump(store), copy: open('scratch') }))
    for (let left = dumps; left.length > 0; ) {
      store.transaction(() => range(5).map(() => change(store, random)))
      states.add(stateOf(store))
      const next = random.pick(left)
      const { done, value } = next.batches.next()
      if (done) left = left.filter((each) => each !== next)
      else applyBatch(next.copy, value)
    }
    expect([dumps.map(({ copy }) => states.has(stateOf(copy))), temporary(store)], `seed ${seed}`).toEqual([
      [true, true],
      [],
    ])
  }
})

test('a dump that is given up leaves no trigger behind', () => {
  const store = newStore()
  const batches = dump(store)
  batches.next()
  expect(temporary(store)).not.toEqual([])
  batches.return(undefined)
  expect(temporary(store)).toEqual([])
})

test('a dump fails if the store changes faster than it is read', () => {
  const store = newStore()
  const read = () => {
    for (const _ of dump(store))
      if (store.first('SELECT count(*) AS count FROM changed_0_contents').count < 8)
        for (const first of range(8)) store.run('REPLACE INTO contents VALUES (?, zeroblob(4194304))', first)
  }
  expect(read).toThrow('faster than the backup is read')
  expect(temporary(store)).toEqual([])
})

test.each(["ATTACH 'other.db' AS other", "VACUUM INTO 'other.db'", 'DELETE FROM facts; PRAGMA secure_delete = OFF'])(
  'a backup cannot make a restore run %s',
  (statement) => expect(() => applyBatch(newStore(), { statement, rows: [[]] })).toThrow('no backup needs'),
)
