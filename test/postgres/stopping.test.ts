import { once } from 'node:events'
import { connect } from 'node:net'
import { expect, test } from 'vitest'
import { eventually } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { sql } from '../support/postgres.js'

test('a replica that is told to reload while it stops still exits, and leaves the lease free', async () => {
  const gateway = await single({}, [], 'process')
  const { run } = gateway.running
  const inHand = connect(Number(new URL(gateway.url).port), '127.0.0.1').on('error', () => undefined)
  await once(inHand, 'connect')
  inHand.write(`POST /v1/envelopes HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer ${gateway.credential('acme.hub')}\r\n`)
  inHand.write('Content-Type: application/json\r\nContent-Length: 2\r\n\r\n{')
  await gateway.admin('status')
  run.child.kill('SIGTERM')
  await eventually(() => expect(sql(gateway.store, 'SELECT id FROM replicas')).toEqual([]))
  run.child.kill('SIGHUP')
  await eventually(() => expect(run.stdout).toContain('"stopped"'))
  const exit = await run.exited
  const holders = sql(gateway.store, 'SELECT holder FROM lease WHERE ends > now()')
  expect([exit, holders]).toEqual([0, []])
})
