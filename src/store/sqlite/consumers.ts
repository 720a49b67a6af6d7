// One row of JSON for each consumer.
import type { Sql } from '../../base/sql.js'
import { convertConsumers, type OldOffset } from '../old-consumers.js'
import type { Consumer } from '../records.js'
import type { Changes } from '../store.js'
import { parseValue, readFacts, writeFact } from './facts.js'

export function readConsumers(sql: Sql, peer: string, name?: string): Consumer[] {
  const query = 'SELECT record FROM consumers WHERE peer = ?'
  const rows =
    name === undefined
      ? sql.all<{ record: string }>(query, peer)
      : sql.all<{ record: string }>(`${query} AND name = ?`, peer, name)
  return rows.map(({ record }) => parseValue(record))
}

export function writeConsumers(sql: Sql, { consumers }: Changes): void {
  for (const [peer, own] of consumers) for (const [name, consumer] of own) writeConsumer(sql, peer, name, consumer)
}

/** Moves what releases 0.1.0 and 0.2.0 stored about subscriptions into the table `consumers`. */
export function migrateConsumers(sql: Sql): void {
  const [offsets, takers] = [sql.all<OldOffset>('SELECT * FROM names'), readFacts(sql, 'note takers')]
  for (const { peer, state, consumers } of convertConsumers(readFacts(sql, 'peer'), offsets, takers)) {
    writeFact(sql, `peer ${peer}`, state)
    for (const consumer of consumers) writeConsumer(sql, peer, consumer.name, consumer)
  }
  for (const key of takers.keys()) writeFact(sql, `note takers ${key}`, undefined)
  sql.run('DROP TABLE names')
}

function writeConsumer(sql: Sql, peer: string, name: string, consumer: Consumer | undefined): void {
  if (!consumer) sql.run('DELETE FROM consumers WHERE peer = ? AND name = ?', peer, name)
  else
    sql.run(
      'INSERT INTO consumers VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET record = ?3',
      peer,
      name,
      JSON.stringify(consumer),
    )
}
