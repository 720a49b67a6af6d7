// What the demo shows. Each step checks what it got, and throws if that is wrong.

import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { toBase64, utf8 } from '#primitives'
import { Refusal } from '../../base/refusal.js'
import { signJwt } from '../../chain/jwt.js'
import type { Delivery } from '../../client/delivery.js'
import { CALL_TIMEOUT_MS, endpoint } from '../../client/http.js'
import type { BatchAnswer } from '../../client/protocol.js'
import { openStamped, payloadOf } from '../../envelope/stamped/signing.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import type { Confirmation } from '../../evidence/erasure.js'
import type { Folder } from '../../node/folder.js'
import { Admin } from '../admin.js'
import { checkFiles } from '../check-files.js'
import { exportLedger } from '../commands/ledger.js'
import { connect } from '../connect.js'
import { print, trailLines } from '../terminal.js'
import type { Organisation } from './federation.js'

export type Cast = Record<'acme' | 'globex' | 'initech', Organisation>

/** The folders of the hubs that keep their own keys. */
type Hubs = Record<'desk' | 'risk', Folder>

export async function tellStory(root: string, cast: Cast, hubs: Hubs): Promise<void> {
  const { acme, globex, initech } = cast
  const { client } = connect(acme.folder, {})

  print('', '1. acme publishes a trade that must stay in the EU. It reaches globex, with a stamp from each hop.')
  const trade = await client.publish({ topic: 'trades.executed', payload: { isin: 'DE0001102580', quantity: 250 } })
  const delivered = (await receive(globex.folder, trade.digest)).envelope as Envelope
  print(...trailLines(openStamped(delivered).hops))

  print('', '2. The same trade is routed to initech too, which is in the US. It does not leave.')
  const [withheld] = trade.withheld ?? []
  expect(
    withheld?.peer === 'initech.gateway' && withheld.code === 'residency-violation',
    'the trade was not withheld from the US',
  )
  print(`    withheld from ${withheld?.peer}: ${withheld?.code}`)
  const news = await client.publish({ topic: 'news.results', payload: 'A good quarter.' })
  await Promise.all([receive(initech.folder, news.digest), receive(globex.folder, news.digest)])
  print('    Public news, which may go anywhere, is the first thing that initech receives.')

  print('', '3. Someone changes the quantity on the way. globex refuses it.')
  const forged = {
    ...delivered,
    payload: toBase64(utf8('{"isin":"DE0001102580","quantity":999}')),
    signed_by: delivered.signed_by?.slice(0, -1),
  }
  const [refused] = (await sendAs(acme, globex, forged)).results
  expect(refused?.code === 'stamp-signature-invalid', 'the tampered envelope was not refused')
  print(`    ${refused?.code}: ${refused?.message}`)

  print('', "4. acme asks a plain HTTP server of globex's for a price. The reply comes back stamped, to acme alone.")
  const reply = await client.call('pricing/quote?isin=DE0001102580')
  const quote = (await reply.text()).trim()
  expect(reply.ok && quote.includes('DE0001102580'), 'the call was not answered')
  print(`    ${reply.status} ${quote}`, ...trailLines(openStamped(reply.envelope).hops))

  print('', "5. acme's desk seals a deal for globex's risk hub. Both gateways carry it, and neither can read it.")
  const deal = await showSealing(hubs)

  print('', '6. The desk withdraws the deal. Both gateways erase it, and the risk hub is told to.')
  await showErasure(acme, hubs, deal)

  print('', '7. An auditor checks the delivered trade, with nothing but the public cards.')
  writeFileSync(join(root, 'trade.json'), `${JSON.stringify(delivered, null, 2)}\n`)
  const keys = acme.folder.keysDir
  expect((await checkFiles([join(root, 'trade.json')], { keys })) === 0, 'the trade did not verify')

  print('', '8. The auditor reconciles the three ledgers, and writes a report.')
  for (const organisation of Object.values(cast)) await drained(organisation)
  const exports: string[] = []
  for (const { name, folder, url } of Object.values(cast)) {
    exports.push(join(root, `${name}.jsonl`))
    await exportLedger(Admin.at(url, folder), {}, exports.at(-1))
  }
  expect(
    (await checkFiles(exports, { keys, strict: true, report: join(root, 'report.html') })) === 0,
    'the audit did not give three yeses',
  )
}

/** Returns the deal's digest. */
async function showSealing({ desk, risk }: Hubs): Promise<string> {
  const deal = 'We bid 41 million.'
  const { digest } = await connect(desk, {}).client.publish({
    topic: 'deals.bid',
    payload: deal,
    sovereignty: { classification: 'confidential', residency: 'EU', model_class: 'frontier-ok', ttl_seconds: 3600 },
    sealFor: ['globex.risk'],
  })
  const { envelope, payload } = await receive(risk, digest)
  const [carried, opened] = [Buffer.from(payloadOf(envelope as Envelope)), Buffer.from(payload).toString()]
  expect(opened === deal && !carried.includes(deal), 'the deal was not sealed and opened')
  print(
    `    the gateways saw ${carried.length} bytes: ${carried.toString('latin1', 0, 48).replaceAll('\n', ' ')}…`,
    `    globex.risk reads: ${opened}`,
  )
  return digest
}

async function showErasure({ service }: Organisation, { desk, risk }: Hubs, digest: string): Promise<void> {
  await connect(desk, {}).client.erase(digest)
  let told: string | undefined
  const subscription = connect(risk, {}).client.subscribe({
    signal: AbortSignal.timeout(CALL_TIMEOUT_MS),
    onErased: (notice) => {
      told = notice.digest
    },
    name: 'demo',
  })
  const listening = (async () => {
    for await (const _ of subscription) throw failed('the risk hub received more than the deal')
  })()
  const confirmation = async (): Promise<Confirmation | undefined> =>
    (await service.gateway.trace({ digest }))[0]?.erasure?.confirmations[0]
  for (let tries = 0; tries < 500 && !(told && (await confirmation())); tries++) await sleep(10)
  await Promise.all([subscription.close(), listening])
  const confirmed = await confirmation()
  expect(told === digest && confirmed?.by === 'globex.gateway', 'the erasure was not confirmed and told')
  print(
    `    ${confirmed?.by} has signed that it erased the deal at ${confirmed?.erased_at}`,
    '    globex.risk has been told',
  )
}

/** Waits until the gateway has recorded every ack and receipt. */
async function drained({ service }: Organisation): Promise<void> {
  const hasBacklog = async (): Promise<boolean> =>
    (await service.gateway.status()).peers.some(({ backlog }) => backlog > 0)
  for (let tries = 0; tries < 500 && (await hasBacklog()); tries++) await sleep(10)
}

/** The hub's next envelope, which the client has verified. */
async function receive(folder: Folder, digest: string): Promise<Delivery> {
  for await (const delivery of connect(folder, {}).client.subscribe({
    name: 'demo',
    signal: AbortSignal.timeout(CALL_TIMEOUT_MS),
  })) {
    expect(delivery.digest === digest, `${folder.dir} received an envelope that it should not have`)
    delivery.ack()
    return delivery
  }
  throw failed(`${folder.dir} received nothing`)
}

async function sendAs(sender: Organisation, receiver: Organisation, envelope: Envelope): Promise<BatchAnswer> {
  const token = signJwt(sender.folder.setup().signer(Date.now()), `${receiver.name}.gateway`)
  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' }
  const response = await fetch(endpoint(receiver.url, '/v1/envelopes'), {
    method: 'POST',
    headers,
    body: JSON.stringify(envelope),
    signal: AbortSignal.timeout(CALL_TIMEOUT_MS),
  })
  return (await response.json()) as BatchAnswer
}

function expect(holds: boolean, otherwise: string): void {
  if (!holds) throw failed(otherwise)
}

function failed(what: string): Refusal {
  return new Refusal('demo-failed', `The demo went wrong: ${what}.`)
}
