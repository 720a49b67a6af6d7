import { convertConsumers, type OldOffset } from '../old-consumers.js'
import type { Session } from './database.js'

/** Moves what release 0.2.0 stored about subscriptions into the table `consumers`. Names are stored as JSON. */
export async function migrateConsumers(session: Session): Promise<void> {
  const isTakers = `name LIKE '"takers %'`
  for (const { shard } of await session.query<{ shard: number }>('SELECT shard FROM shards')) {
    const read = <Row>(query: string): Promise<Row[]> => session.query<Row>(query, [shard])
    const peers = await read<{ peer: string; state: string }>('SELECT peer, state FROM peers WHERE shard = $1')
    const names = await read<OldOffset>('SELECT peer, name, position::float8 FROM names WHERE shard = $1')
    const notes = await read<{ name: string; value: string }>(
      `DELETE FROM notes WHERE shard = $1 AND ${isTakers} RETURNING name, value`,
    )
    for (const { peer, state, consumers } of convertConsumers(
      new Map(peers.map(({ peer, state }) => [peer, JSON.parse(state)])),
      names.map((row) => ({ ...row, name: JSON.parse(row.name) })),
      new Map(notes.map(({ name, value }) => [JSON.parse(name).slice('takers '.length), JSON.parse(value)])),
    )) {
      await session.query('INSERT INTO peers VALUES ($1, $2, $3) ON CONFLICT (shard, peer) DO UPDATE SET state = $3', [
        shard,
        peer,
        JSON.stringify(state),
      ])
      await session.query('INSERT INTO consumers SELECT $1, $2, * FROM unnest($3::text[], $4::text[])', [
        shard,
        peer,
        consumers.map(({ name }) => JSON.stringify(name)),
        consumers.map((consumer) => JSON.stringify(consumer)),
      ])
    }
  }
  await session.query('DROP TABLE names')
}
