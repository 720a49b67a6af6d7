// Asking for an erasure, and watching how far it gets.
import { mkdirSync, rmSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { expect } from 'vitest'
import { openStamped } from '../../src/envelope/stamped/signing.js'
import { signStatement } from '../../src/evidence/statement.js'
import { eventually, scratch } from './environment.js'
import { pair } from './gateway.js'
import { unsigned } from './parties.js'
import { copyStore } from './witnessing.js'

export const erase = (gateway, { meta }) => gateway.admin(`erase?message_id=${meta.message_id}`, { method: 'POST' })

/** Leaves the gateway with an empty journal that cannot be written. Returns a function that makes it writable. */
export function breakJournal({ folder }) {
  const missing = join(scratch(), 'later')
  rmSync(folder.journalFile, { force: true })
  symlinkSync(join(missing, 'erased.jsonl'), folder.journalFile)
  return () => mkdirSync(missing)
}

export const traceOf = async (gateway, { meta }) =>
  (await gateway.admin(`trace?message_id=${meta.message_id}`)).traces[0]

export const expectHolders = (gateway, envelope, holders) =>
  eventually(async () => expect((await traceOf(gateway, envelope)).erasure?.holders).toEqual(holders), 30_000, 250)

/** A partner's signed request, with any `claims` in place of the truth. Resolves with the answer to it. */
export async function request(gateway, partner, envelope, claims = {}) {
  const { digest, messageId: message_id, topic } = openStamped(envelope)
  const fields = { digest, message_id, topic, to: gateway.id, ...claims }
  const body = JSON.stringify({ requests: [signStatement('erasure', fields, partner, Date.now())] })
  return (await gateway.call(partner, '/v1/erasures', { method: 'POST', body })).body.answers[0]
}

/** Two stopped gateways. globex has an envelope that acme has erased, and acme a store from before that envelope. */
export async function putBackWhileAsking() {
  const { acme, globex } = await pair()
  const putBack = await copyStore(acme)
  const withdrawn = unsigned()
  await (await acme.resume()).send('acme.hub', [withdrawn])
  await acme.expectPeer(globex.id, { delivered: 1 })
  await globex.stop()
  await erase(acme, withdrawn)
  await acme.stop()
  await putBack()
  return { acme, globex, withdrawn }
}
