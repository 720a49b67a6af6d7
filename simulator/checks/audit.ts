// Runs the real audit on exports, and compares its three answers with what happened.

import { type Audit, audit as runAudit } from '../../src/node/index.js'
import { gatewayOf } from '../model/flow.js'
import { FOREVER } from '../model/history.js'
import { KEY_MARK, numbersIn } from '../model/payload.js'
import { PERSON_ID } from '../model/people.js'
import type { Gateway } from '../parties/gateway.js'
import { EPOCH } from '../runtime/scheduler.js'
import type { World } from '../world.js'
import { unfairBlame } from './false-no.js'
import { groundsAgainstYes } from './false-yes.js'

/** What the auditor asked for, and from whom it got an export. */
export interface Scope {
  gateways: Gateway[]
  since: number
  until: number
  /** When the first export was asked for. */
  startedAt: number
}

export interface Verdict extends Pick<Audit, 'status' | 'answers'> {
  findings: string[]
  /** A digest and a recipient for each row. */
  deliveries: Set<string>
}

/** A `whole` audit has all of every ledger. Any other may be of one period, or lack a gateway that kept its export back. */
export async function audit(world: World, extent: 'whole' | 'any'): Promise<void> {
  const { history } = world
  const whole: Scope = { gateways: world.gateways, since: 0, until: FOREVER, startedAt: history.now() }
  const scope = extent === 'whole' ? whole : narrowed(world, whole)
  const verdict = await exportAndAudit(world, scope)
  if (!verdict) return
  const name = describe(world, scope)
  const answers = Object.values(verdict.answers)
  history.tell(`${name} ${verdict.status}: ${answers.map(({ headline }) => headline).join(', ')}`)
  for (const line of [...verdict.findings, ...answers.flatMap(({ text, open }) => [text, ...open])])
    history.detail(`the audit: ${line}`)

  for (const { question, fact } of groundsAgainstYes(world, scope)) {
    const isYes = (question ? [verdict.answers[question]] : answers).every(({ answer }) => answer === 'yes')
    if (isYes) history.violate(7, `${name} says yes to ${question ? `"${question}"` : 'every question'}, but ${fact}`)
  }
  if (!history.hasDishonestGateway)
    for (const blame of unfairBlame(world, scope, verdict)) history.violate(7, `${name} of an honest history ${blame}`)
  if (extent === 'whole') checkEvidence(world, verdict)
  else if (world.isCalm && scope.until < FOREVER) await compareWithWholeExports(world, scope, verdict)
}

/** A period begins or ends just after something has happened, when that may still be open. */
function narrowed({ random, history, gateways }: World, whole: Scope): Scope {
  const cut = (random.pick(history.story.filter(({ isDetail }) => !isDetail))?.at ?? 0) + 500
  const period = cut < history.now() - history.skewMs && random.pick([{}, { since: cut }, { until: cut }])
  const omission = random.chance(0.25) && { gateways: random.shuffled(gateways).slice(random.between(1, 3)) }
  return { ...whole, ...period, ...omission }
}

/** Undefined if a gateway cannot export just now. */
async function exportAndAudit(world: World, scope: Scope, exported = scope): Promise<Verdict | undefined> {
  const query = Object.entries(periodOf(exported)).map(([name, time]) => `${name}=${time.toISOString()}`)
  const files = []
  for (const gateway of scope.gateways) {
    const { status, body } = await gateway.admin('GET', `/admin/ledger?${query.join('&')}`)
    if (status !== 200) return undefined
    for (const number of numbersIn(body)) world.history.findCopy(`An export of ${gateway.id}`, number)
    if (body.includes(KEY_MARK)) world.history.violate(4, `an export of ${gateway.id} holds a partition key`)
    if (PERSON_ID.test(String(body))) world.history.violate(4, `an export of ${gateway.id} holds the id of a person`)
    for (const [index, bytes] of [...gateway.archives, body].entries())
      files.push({ name: `${gateway.id}-${index}`, stream: streamOf(bytes) })
  }
  // Without some gateway's export, the auditor must get that gateway's newest card in another way.
  const cards = (scope.gateways.length === world.gateways.length && world.keys.firstDay) || world.keys.trust
  const result = await runAudit({ cards, files, ...periodOf(scope) })
  const findings = [...result.findings()].flatMap(({ file, line = 0, fault, shortfall, notice }) => {
    const { code, message } = fault ?? shortfall ?? notice ?? {}
    const kind = fault ? 'failure' : shortfall ? 'shortfall' : 'note'
    return code ? [`${kind} ${code}${file ? ` at ${file}:${line}` : ''}: ${message}`] : []
  })
  const deliveries = new Set([...result.rows()].map(({ digest, to }) => `${digest} ${to}`))
  result.close()
  return { status: result.status, answers: result.answers, findings, deliveries }
}

/** Every delivery to a hub is on record, unless a gateway on its way has lost a part of its ledger. */
function checkEvidence({ history }: World, { deliveries }: Verdict): void {
  for (const { number, digest, due, flow } of history.events) {
    if (history.losses.some(({ gateway, isHarmless }) => flow.way.includes(gateway) && !isHarmless)) continue
    for (const hub of due.filter((party) => party !== gatewayOf(party)))
      if (history.arrivals.get(hub)?.has(number) && !deliveries.has(`${digest} ${hub}`))
        history.violate(3, `no export shows that envelope ${number} went to ${hub}`)
  }
}

/** Whether the erasures of a period are done must not depend on how much of each ledger was exported. */
async function compareWithWholeExports(world: World, scope: Scope, { answers }: Verdict): Promise<void> {
  if (answers.erased.headline !== 'Not yet' || world.history.skewMs > 0) return
  // A later gateway's whole export has its confirmation at once. The gateway that asked has it only after a retry.
  for (const gateway of scope.gateways)
    if (/"erasures_pending":[1-9]/.test((await gateway.admin('GET', '/admin/status')).body.toString())) return
  const other = await exportAndAudit(world, scope, { ...scope, until: FOREVER })
  if (other?.answers.erased.answer === 'yes')
    world.history.violate(7, `${describe(world, scope)} says "Not yet" of an erasure, and yes from whole exports`)
}

function periodOf({ since, until }: Scope): { since?: Date; until?: Date } {
  return {
    ...(since > 0 && { since: new Date(EPOCH + since) }),
    ...(until < FOREVER && { until: new Date(EPOCH + until) }),
  }
}

function describe(world: World, { gateways, since, until }: Scope): string {
  const whose = gateways.length < world.gateways.length ? ` of only ${gateways.map(({ id }) => id).join(' and ')}` : ''
  const period = `${since > 0 ? ` since ${since / 1000} s` : ''}${until < FOREVER ? ` until ${until / 1000} s` : ''}`
  return `the audit${whose}${period}`
}

async function* streamOf(bytes: Buffer): AsyncGenerator<Buffer> {
  yield bytes
}
