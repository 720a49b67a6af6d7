// A primary with a streaming standby, and an address that can be moved from one to the other.
import { expect, onTestFinished } from 'vitest'
import { eventually, mockServer } from './environment.js'
import { route, TestGateway } from './gateway.js'
import { gatewayParty, hub } from './parties.js'
import { newDatabase, ownPostgres } from './postgres.js'
import { proxyTo } from './proxy.js'
import { numbersIn } from './scenario.js'

export async function withStandby(settings) {
  const primary = await ownPostgres(settings)
  const standby = await primary.startStandby()
  onTestFinished(() => standby.remove())
  const address = await proxyTo(primary.port)
  const store = newDatabase(primary.url.replace(`:${primary.port}`, `:${new URL(address.url).port}`))
  const at = ({ url }) => url + new URL(store).search
  return { primary, standby, address, store, at }
}

export async function caughtUp(standby, primary) {
  const position = await primary.query('SELECT pg_current_wal_flush_lsn()')
  await eventually(async () =>
    expect(await standby.query(`SELECT pg_last_wal_replay_lsn() >= '${position}'`)).toBe('t'),
  )
}

/** A gateway that is not started. It routes all from acme.hub to the subscriber acme.reader and the webhook acme.erp. */
export async function withWebhook(runtime, store) {
  const posted = []
  const webhook = await mockServer((_, body, response) => response.end(void posted.push(JSON.parse(body))))
  const config = {
    peers: { ...hub('acme.hub', 'DE'), ...hub('acme.reader', 'DE'), ...hub('acme.erp', 'DE', { webhook }) },
    routes: [route('acme.hub', 'acme.reader'), route('acme.hub', 'acme.erp')],
  }
  const gateway = await TestGateway.make(gatewayParty('acme', 'EU'), config, [], runtime)
  gateway.store = store ?? gateway.store
  return { gateway, taken: () => [...new Set(numbersIn(posted))] }
}
