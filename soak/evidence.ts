// What a run leaves behind: the ledgers, the logs and the database.
import { createReadStream, mkdirSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { POSTGRES } from '../bench/postgres-server.js'
import { bin } from '../bench/rig.js'
import type { Check } from '../simulator/model/checks.js'
import { payloadFinder } from '../simulator/model/payload.js'
import type { System } from './system.js'

/** Exports each organisation's ledger, and audits the three together. */
export async function verifyChain({ workspace, organisations }: System): Promise<Check> {
  mkdirSync(join(workspace.dir, 'exports'))
  const files = await Promise.all(
    organisations.map(async (organisation) => {
      const file = join(workspace.dir, 'exports', `${organisation.id}.jsonl`)
      await organisation.run('ledger', 'export', '--out', file)
      return file
    }),
  )
  const args = [bin('verify-chain'), '--strict', '--quiet', '--keys', join(workspace.dir, 'cards'), ...files]
  const { code, output } = await workspace.launch('verify-chain', process.execPath, args).ended
  return {
    name: 'verify-chain --strict',
    among: `${files.length} exports\n${output.trim().replace(/^/gm, '    ')}`,
    failures: code === 0 ? [] : [`It exited with ${code}.`],
  }
}

/**
 * Notes every payload in a log, an export or the database, and returns how many bytes it read. The database's files
 * have deleted rows, the write-ahead log and the server's own log. Its dump has what the server has compressed.
 */
export async function searchForCopies({ workspace, postgres, book }: System): Promise<number> {
  const dump = join(workspace.dir, 'exports', 'database.sql')
  const dumping = workspace.launch('commands', join(POSTGRES as string, 'pg_dump'), ['-d', postgres.url, '-f', dump])
  const { code, output } = await dumping.ended
  if (code !== 0) throw new Error(`pg_dump failed:\n${output}`)
  // Without a checkpoint, which would recycle the write-ahead log.
  await postgres.stop('SIGQUIT')

  let bytes = 0
  for (const folder of [workspace.logs, join(workspace.dir, 'exports'), postgres.dir]) {
    for (const entry of readdirSync(folder, { recursive: true, withFileTypes: true })) {
      if (!entry.isFile()) continue
      const file = join(entry.parentPath, entry.name)
      const search = payloadFinder((number) => book.findCopy(file, number))
      for await (const chunk of createReadStream(file, { highWaterMark: 2 ** 20 })) {
        search(chunk)
        bytes += chunk.length
      }
    }
  }
  return bytes
}
