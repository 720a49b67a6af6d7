// Copies a whole SQLite store into an empty shard.

import { inRuns } from '../../base/collections.js'
import type { Sql } from '../../base/sql.js'
import { holdsContent, ITEM_TYPES } from '../records.js'
import { hashRowsAfter } from '../sqlite/hashes.js'
import { aliasesAfter, copySmallTables } from '../sqlite/small-tables.js'
import { Changes, type StoreReader } from '../store.js'
import { Statement, type Target } from './changes.js'
import type { Session } from './database.js'

const STEP = { rows: 1000, hashRows: 256, bytes: 4 * 1_048_576 }

export interface Loaded {
  envelopes: number
  entries: number
  /** Contents and entries that were damaged in the source, and so are missing. */
  unreadable: number
}

/** It adds to the counts in `loaded` as it goes. */
export async function load(
  session: Session,
  target: Target,
  source: StoreReader,
  sql: Sql,
  loaded: Loaded,
): Promise<void> {
  const { shard, peers } = await source.snapshot()
  const write = async (fill: (changes: Changes, statement: Statement) => void): Promise<void> => {
    const [changes, statement] = [new Changes(shard, 0), new Statement(target)]
    fill(changes, statement)
    await session.query(statement.add(changes, 0).finish(changes), statement.values)
  }

  for (let all = await source.records({ after: 0, most: STEP.rows }); all.length > 0; ) {
    for (const records of inRuns(all, STEP.bytes, (record) => (holdsContent(record) ? record.size : 0))) {
      const held = records.filter(holdsContent).map(({ id }) => id)
      const [contents, ids] = [await source.contents(held), records.map(({ id }) => id)]
      const items = (await Promise.all(ITEM_TYPES.map((type) => source.itemsOf(ids, type)))).flat()
      await write((changes) => {
        for (const record of records) changes.records.set(record.id, record)
        for (const [id, content] of contents) changes.contents.set(id, content)
        for (const item of items) changes.putItem(item)
      })
      loaded.envelopes += contents.size
      loaded.unreadable += held.length - contents.size
    }
    all = await source.records({ after: all.at(-1)?.id ?? 0, most: STEP.rows })
  }

  for (let seq = shard.floor.seq + 1; seq <= shard.head.seq; ) {
    const lines = await source.lines(seq, shard.head.seq, STEP.bytes)
    if (lines.length > 0) await write((_, statement) => statement.addLines(seq, lines))
    else loaded.unreadable++
    loaded.entries += lines.length
    seq += lines.length || 1
  }

  for (let rows = hashRowsAfter(sql, -1, STEP.hashRows); rows.length > 0; ) {
    await write((_, statement) => statement.addHashes(rows))
    rows = hashRowsAfter(sql, rows.at(-1)?.first ?? 0, STEP.hashRows)
  }

  for (
    let rows = aliasesAfter(sql, '', STEP.rows);
    rows.length > 0;
    rows = aliasesAfter(sql, rows.at(-1)?.name ?? '', STEP.rows)
  )
    await write((_, statement) => statement.addAliases(rows))
  await write((changes) => {
    copySmallTables(sql, changes)
    for (const [peer, state] of peers) changes.peers.set(peer, state)
  })
}
