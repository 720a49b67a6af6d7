// The tables of a gateway on PostgreSQL. Values are JSON in text columns, since jsonb cannot hold every string.
import { Refusal } from '../../base/refusal.js'
import { newStoreId, otherGateway, otherShards, tooNew } from '../owner.js'
import { hasDecided, NEW_SHARD, type ShardState } from '../state.js'
import type { StoreKey } from '../store-key.js'
import type { Database, Session } from './database.js'
import { migrateConsumers } from './old-consumers.js'

export interface Owner {
  gateway: string
  shards: number
  key: StoreKey
}

/**
 * The SQL for `View.instance`. A restart or a failover changes the server's start time, and loading a dump into a running
 * server gives the table a new file.
 */
export function instanceIn(schema: string): string {
  return `md5(extract(epoch FROM pg_postmaster_start_time()) || ' ' || pg_relation_filepath('${schema}.shards'))`
}

/**
 * The migration at index N takes the schema from version N to N + 1. Never change a migration that has been released.
 */
const MIGRATIONS: (string | ((session: Session) => Promise<void>))[] = [
  `CREATE TABLE gateway (id text NOT NULL, shards int NOT NULL, key_check text, in_force jsonb);
  CREATE TABLE folders (hash text PRIMARY KEY, replaced timestamptz);
  CREATE TABLE lease (holder text, ends timestamptz NOT NULL);
  INSERT INTO lease VALUES (NULL, '-infinity');
  CREATE TABLE replicas (id text PRIMARY KEY, heard timestamptz NOT NULL, presence text NOT NULL);

  CREATE TABLE shards (shard int PRIMARY KEY, id text NOT NULL, version bigint NOT NULL, bytes bigint NOT NULL, state text NOT NULL);
  CREATE TABLE peers (shard int, peer text COLLATE "C", state text NOT NULL, PRIMARY KEY (shard, peer));
  CREATE TABLE notes (shard int, name text COLLATE "C", value text NOT NULL, PRIMARY KEY (shard, name));
  CREATE TABLE names (shard int, peer text COLLATE "C", name text COLLATE "C", position bigint NOT NULL, PRIMARY KEY (shard, peer, name));
  CREATE TABLE aliases (shard int, name text COLLATE "C", sealed text NOT NULL, seen_at float8 NOT NULL, PRIMARY KEY (shard, name));
  CREATE INDEX ON aliases (shard, seen_at);

  CREATE TABLE ledger (shard int, first bigint, last bigint NOT NULL, lines bytea NOT NULL, PRIMARY KEY (shard, first));
  ALTER TABLE ledger ALTER lines SET STORAGE EXTERNAL;
  CREATE TABLE tree (shard int, first bigint, hashes bytea NOT NULL, PRIMARY KEY (shard, first));
  ALTER TABLE tree ALTER hashes SET STORAGE EXTERNAL;
  CREATE TABLE terms (shard int, seq bigint, line text NOT NULL, PRIMARY KEY (shard, seq));

  CREATE TABLE records (shard int, id bigint, message_key bigint NOT NULL, digest_key bigint NOT NULL, parent_key bigint,
    deadline float8, done_at float8, record text NOT NULL, PRIMARY KEY (shard, id));
  CREATE INDEX ON records (shard, deadline) WHERE deadline IS NOT NULL;
  CREATE INDEX ON records (shard, done_at) WHERE done_at IS NOT NULL;
  CREATE TABLE record_keys (key bigint, shard int, id bigint, PRIMARY KEY (key, shard, id));

  CREATE TABLE contents (shard int, id bigint, sealed bytea NOT NULL, PRIMARY KEY (shard, id)) WITH (toast_tuple_target = 8160);
  ALTER TABLE contents ALTER sealed SET STORAGE EXTERNAL;

  CREATE TABLE items (shard int, peer text COLLATE "C", position bigint, envelope bigint NOT NULL,
    state text COLLATE "C" NOT NULL, item text NOT NULL, PRIMARY KEY (shard, peer, position));
  CREATE INDEX ON items (shard, envelope);
  CREATE INDEX ON items (shard, peer, position) WHERE state = 'queued';
  CREATE INDEX ON items (shard, peer, position) WHERE state = 'parked'`,

  // Under a publication for logical replication, a table without a primary key cannot be updated. The low
  // fill factor keeps room in a page for the next version of its rows, so that a full disk does not stop their updates.
  `ALTER TABLE stampgate_schema ADD PRIMARY KEY (version);
  ALTER TABLE gateway ADD PRIMARY KEY (id),
    ADD is_full boolean NOT NULL DEFAULT false, ADD is_counted boolean NOT NULL DEFAULT false;
  ALTER TABLE lease ADD id int PRIMARY KEY DEFAULT 1;
  ALTER TABLE gateway SET (fillfactor = 30);
  ALTER TABLE replicas SET (fillfactor = 30);
  ALTER TABLE shards SET (fillfactor = 30)`,

  // The renamed column cuts off any replica of 0.2.0 that is still running. Such a replica cannot read consumer records,
  // so it would not tell subscriptions of an erasure.
  `ALTER TABLE shards RENAME version TO commits;
  ALTER TABLE records ADD other_keys text;
  CREATE TABLE consumers (shard int, peer text COLLATE "C", name text COLLATE "C", record text NOT NULL,
    PRIMARY KEY (shard, peer, name))`,
  migrateConsumers,
]

/**
 * Creates or migrates the tables, and returns each shard's id. Replicas that start together take turns. `beforeMaking`
 * is called if there are no tables, and may throw to prevent their creation.
 */
export function prepare(database: Database, owner: Owner, beforeMaking?: () => void): Promise<string[]> {
  return database.transaction((session) => prepareIn(session, database, owner, beforeMaking))
}

async function prepareIn(
  session: Session,
  database: Database,
  owner: Owner,
  beforeMaking?: () => void,
): Promise<string[]> {
  const { schema, name } = database
  await session.query('SELECT pg_advisory_xact_lock(hashtext($1))', [name])
  const version = await inspect(session, database, owner)
  if (version === 0) beforeMaking?.()
  if (version < MIGRATIONS.length) await migrate(session, schema, version)
  if (version === 0) await session.query(`INSERT INTO ${schema}.gateway VALUES ($1, 0)`, [owner.gateway])
  await session.query(
    `UPDATE ${schema}.gateway SET shards = $1, key_check = $2 WHERE (shards, key_check) IS DISTINCT FROM ($1, $2)`,
    [owner.shards, owner.key.check],
  )
  await session.query(
    `INSERT INTO ${schema}.shards SELECT place - 1, id, 0, 0, $2 FROM unnest($1::text[]) WITH ORDINALITY AS new (id, place)
      WHERE place > (SELECT count(*) FROM ${schema}.shards)`,
    [Array.from({ length: owner.shards }, newStoreId), JSON.stringify(NEW_SHARD)],
  )
  const shards = await session.query<{ id: string }>(`SELECT id FROM ${schema}.shards ORDER BY shard`)
  return shards.slice(0, owner.shards).map(({ id }) => id)
}

/** Throws unless the database could be this owner's. Returns the schema's version, which is 0 before the first start. */
export async function inspect(session: Session, { schema }: Database, owner: Owner): Promise<number> {
  const [server] = await session.query<{ encoding: string; is_made: boolean }>(
    `SELECT current_setting('server_encoding') AS encoding,
      EXISTS (SELECT FROM pg_tables WHERE '"' || schemaname || '"' = $1 AND tablename = 'stampgate_schema') AS is_made`,
    [schema],
  )
  if (server?.encoding !== 'UTF8' && server?.encoding !== 'SQL_ASCII')
    throw new Refusal('wrong-store', `The database's encoding is ${server?.encoding}. Use one with the encoding UTF8.`)
  if (!server.is_made) return 0

  const [{ version = 0 } = {}] = await session.query<{ version: number }>(
    `SELECT version FROM ${schema}.stampgate_schema`,
  )
  if (version > MIGRATIONS.length) throw tooNew(version, MIGRATIONS.length)
  const [known] = await session.query<{ id: string; shards: number; key_check: string | null }>(
    `SELECT id, shards, key_check FROM ${schema}.gateway`,
  )
  if (known?.id !== owner.gateway) throw otherGateway(known?.id ?? 'nobody', owner.gateway)
  if (known.shards !== owner.shards && (await isUsed(session, schema))) throw otherShards(known.shards, owner.shards)
  if (known.key_check !== null) owner.key.confirm(known.key_check)
  return version
}

export async function shardStates(session: Session, schema: string): Promise<ShardState[]> {
  const rows = await session.query<{ state: string }>(`SELECT state FROM ${schema}.shards`)
  return rows.map(({ state }) => JSON.parse(state))
}

/** Whether the gateway has decided on an envelope, or has a running replica that could do so. */
async function isUsed(session: Session, schema: string): Promise<boolean> {
  const states = await shardStates(session, schema)
  const running = await session.query(`SELECT FROM ${schema}.lease WHERE ends > now()`)
  return running.length > 0 || states.some(hasDecided)
}

async function migrate(session: Session, schema: string, from: number): Promise<void> {
  // Even with IF NOT EXISTS, CREATE SCHEMA needs a privilege that a user who was given a schema may lack.
  const [found] = await session.query(`SELECT FROM pg_namespace WHERE '"' || nspname || '"' = $1`, [schema])
  if (!found) await session.query(`CREATE SCHEMA ${schema}`)
  await session.query(`SET LOCAL search_path = ${schema}`)
  if (from === 0) await session.query('CREATE TABLE stampgate_schema AS SELECT 0 AS version')
  for (const migration of MIGRATIONS.slice(from))
    await (typeof migration === 'string' ? session.query(migration) : migration(session))
  await session.query('UPDATE stampgate_schema SET version = $1', [MIGRATIONS.length])
}
