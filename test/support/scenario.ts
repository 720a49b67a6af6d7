// Steps that scenarios with faults in them share.
import { expect } from 'vitest'
import { audit, ledgerOf } from './audit.js'
import { range } from './environment.js'
import { gatewayParty, textOf, unsigned } from './parties.js'

export const [MINUTE, HOUR, DAY, YEAR] = [60_000, 3_600_000, 86_400_000, 365 * 86_400_000]

/** Envelopes whose payloads count up from `from`. */
export const numbered = (count, from = 0, options = undefined) =>
  range(count, from).map((index) => unsigned(String(index), options))

export const numbersIn = (envelopes) => envelopes.map((envelope) => Number(textOf(envelope)))

const RECORDED_SHORTFALLS = {
  restored: ({ type }) => type === 'restored',
  'edge-unconfined': ({ terms }) => (terms?.terms ?? terms)?.edge_residency === 'storage-only',
}

/**
 * Audits running gateways' ledgers together, with each one's own card, and expects no fault. The evidence may fall short
 * only for a reason that the ledgers themselves record.
 */
export async function auditClean(...gateways) {
  const parties = new Map([...gateways.flatMap((each) => each.parties), ...gateways.map(({ self }) => self)].map(byId))
  const ledgers = await Promise.all(gateways.map((each) => ledgerOf(each)))
  const result = await audit([...parties.values()], ...ledgers)
  expect(result.findings.flatMap(({ fault }) => fault ?? [])).toEqual([])
  const isRecorded = (code) => ledgers.flat().some((line) => RECORDED_SHORTFALLS[code]?.(line))
  expect(result.findings.flatMap(({ shortfall }) => shortfall ?? []).filter(({ code }) => !isRecorded(code))).toEqual(
    [],
  )
  return result
}

const byId = (party) => [party.card.id, party]

/** The party after `key rotate`: a new key from `at`, and the old ones for `overlap` longer. */
export function rotated({ id, card }, location, at = Date.now(), overlap = 5 * MINUTE) {
  const fresh = gatewayParty(id.split('.')[0], location)
  const not_after = new Date(at + overlap).toISOString()
  fresh.card.keys[0].not_before = new Date(at).toISOString()
  fresh.card.keys.unshift(...card.keys.map((key) => ({ not_after, ...key })))
  return fresh
}

/** Puts the gateway's `self`, `parties` and `config` in force as they now are. */
export const reload = (gateway) => gateway.change(() => undefined)

export const eventsOf = ({ logs }, name) => logs.filter(({ event }) => event === name)
