// How commands reach a gateway's admin API: at its local address, at --url, or in this process if the gateway is
// stopped.

import { once } from 'node:events'
import { connect } from 'node:net'
import type { Command } from 'commander'
import { Refusal } from '../base/refusal.js'
import { endpoint, failureOf, type Query, readAnswer, requireSafeUrl, unreachable } from '../client/http.js'
import type { Log } from '../gateway/log.js'
import type { Status } from '../gateway/operations/status.js'
import type { Folder } from '../node/folder.js'
import { commandNetwork } from '../node/network.js'
import { runningAt } from '../node/running.js'
import { folderOf } from './folder.js'
import { printError } from './terminal.js'

export class Admin {
  constructor(
    private readonly send: (url: URL, init: RequestInit) => Response | Promise<Response>,
    private readonly url: string,
    private readonly token: string,
  ) {}

  static at(url: string, folder: Folder): Admin {
    requireSafeUrl('--url', url)
    const { fetch } = commandNetwork()
    const send = (target: URL, init: RequestInit): Promise<Response> =>
      fetch(target, { ...init, redirect: 'manual' }).catch((error: unknown) => Promise.reject(unreachable(url, error)))
    return new Admin(send, url, adminToken(folder))
  }

  async call(method: string, path: string, query: Query = {}, body?: object): Promise<Response> {
    const url = endpoint(this.url, `/admin/${path}`, query)
    const headers = { authorization: `Bearer ${this.token}` }
    const response = await this.send(url, { method, headers, body: JSON.stringify(body) })
    if (!response.ok) throw failureOf(response, await readAnswer(response))
    return response
  }

  async json<T>(method: string, path: string, query?: Query, body?: object): Promise<T> {
    return (await (await this.call(method, path, query, body)).json()) as T
  }

  status(): Promise<Status> {
    return this.json('GET', 'status')
  }
}

export function withUrlFlag(command: Command): Command {
  return command.option(
    '--url <url>',
    'the URL of a remote gateway; the token comes from STAMPGATE_ADMIN_TOKEN, or else secrets/admin.token',
  )
}

export async function withAdmin<T>(command: Command, work: (admin: Admin) => Promise<T>, mustRun = false): Promise<T> {
  const folder = folderOf(command)
  const url = command.opts<{ url?: string }>().url ?? (await listeningAt(folder))
  if (url) return work(Admin.at(url, folder))
  // Replicas on other machines are seen through their database.
  if (!folder.hasStore() || (mustRun && !folder.config().store)) throw notRunning(folder)
  const { Service } = await import('../node/service.js')
  const service = await Service.open(folder, showStoreEvents)
  try {
    await service.eraseDue()
    return await work(
      new Admin((target, init) => service.app.request(target.href, init), 'http://localhost', adminToken(folder)),
    )
  } finally {
    // The command itself may have made more content due for erasure.
    await service.eraseDue().finally(() => service.stop())
  }
}

/**
 * The URL of the folder's running gateway. After a crash another process may have its pid, so this tries the port too.
 */
export async function listeningAt(folder: Folder): Promise<string | undefined> {
  const url = runningAt(folder)
  if (!url) return undefined
  const { hostname, port, protocol } = new URL(url)
  const socket = connect(Number(port) || (protocol === 'https:' ? 443 : 80), hostname.replace(/^\[|\]$/g, ''))
  return once(socket, 'connect')
    .then(
      () => url,
      (error: NodeJS.ErrnoException) => (error.code === 'ECONNREFUSED' ? undefined : url),
    )
    .finally(() => socket.destroy())
}

export function notRunning(folder: Folder): Refusal {
  return new Refusal(
    'not-running',
    `No gateway is running in ${folder.dir}. Start it with \`stampgate serve\`, or pass --url.`,
  )
}

export const showStoreEvents: Log = (_level, event, { done, total, file, database, line, error } = {}) => {
  if (event === 'store-created') printError(`Warning: made a new store, with an empty ledger, in ${file ?? database}`)
  if (event === 'journal-cut-short')
    printError(
      `Warning: line ${line} of ${file} is incomplete. After a crash, remove that line. If you copied the file, copy it again.`,
    )
  if (event === 'erasure-not-journaled') printError(`Warning: ${error}`)
  if (event === 'migrating' && (process.stderr.isTTY || done === total))
    printError(`Upgrading the store: ${done} of ${total} rows.`)
}

export function emptyAdminToken({ adminTokenFile }: Folder): Refusal {
  return new Refusal(
    'unauthenticated',
    `${adminTokenFile} is empty. Put the token back, or write a new one into it with \`openssl rand -hex 32\`.`,
  )
}

function adminToken(folder: Folder): string {
  const token = process.env.STAMPGATE_ADMIN_TOKEN?.trim() || (folder.adminToken() ?? folder.readOnlyToken())
  if (token) return token
  if (folder.adminToken() === '') throw emptyAdminToken(folder)
  throw new Refusal(
    'unauthenticated',
    `There is no ${folder.adminTokenFile}. Pass --dir, or set STAMPGATE_ADMIN_TOKEN.`,
  )
}
