// Runs the real audit on exports, and compares its three answers with what happened.
import { type Audit, audit as runAudit } from '../../src/node/index.js'
import { boundBy, expiredBy, mayHaveExpired, wasIn } from '../model/excuses.js'
import { gatewayOf } from '../model/flow.js'
import { FOREVER, type Message } from '../model/history.js'
import { numbersIn } from '../model/payload.js'
import type { Gateway } from '../parties/gateway.js'
import { retentionMsOf } from '../parties/settings.js'
import { EPOCH } from '../runtime/scheduler.js'
import type { World } from '../world.js'
import { missingDeliveries } from './delivery.js'

/** What the auditor asked for and got. */
interface Scope {
  gateways: Gateway[]
  since: number
  until: number
  /** When the first export was asked for. */
  startedAt: number
}

type Verdict = Pick<Audit, 'status' | 'answers' | 'erasures'> & { findings: string[]; deliveries: Set<string> }

/** A `whole` audit has all of every ledger. Any other may be of one period, or lack a gateway that kept its export back. */
export async function audit(world: World, extent: 'whole' | 'any'): Promise<void> {
  const { random, history } = world
  const scope: Scope = { gateways: world.gateways, since: 0, until: FOREVER, startedAt: history.now() }
  const cut = Math.floor(random.pick(history.story.filter(({ isDetail }) => !isDetail))?.at ?? 0) + 500
  if (extent === 'any' && cut < history.now() - history.skewMs)
    Object.assign(scope, random.pick([{}, { since: cut }, { until: cut }]))
  if (extent === 'any' && random.chance(0.25))
    scope.gateways = random.shuffled(world.gateways).slice(random.between(1, 3))

  const verdict = await exportAndAudit(world, scope)
  if (!verdict) return
  const { stayed, arrived, erased } = verdict.answers
  history.tell(
    `${describe(world, scope)} ${verdict.status}: ${stayed.headline}, ${arrived.headline}, ${erased.headline}`,
  )
  for (const line of [...verdict.findings, arrived.text, erased.text]) history.detail(`the audit: ${line}`)
  for (const [question, truth] of groundsAgainstYes(world, scope))
    if (
      question === 'all'
        ? [stayed, arrived, erased].every(({ answer }) => answer === 'yes')
        : verdict.answers[question].answer === 'yes'
    )
      history.violate(
        7,
        `${describe(world, scope)} says yes to ${question === 'all' ? 'all three questions' : `"${question}"`}, but ${truth}`,
      )
  if (!history.hasDishonestGateway) checkBlame(world, scope, verdict)
  if (extent === 'whole') checkEvidence(world, verdict)
}

async function exportAndAudit(world: World, { gateways, since, until }: Scope): Promise<Verdict | undefined> {
  const period = { ...(since > 0 && { since: EPOCH + since }), ...(until < FOREVER && { until: EPOCH + until }) }
  const query = Object.entries(period).map(([name, time]) => `${name}=${new Date(time).toISOString()}`)
  const files = []
  for (const gateway of gateways) {
    const { status, body } = await gateway.admin('GET', `/admin/ledger?${query.join('&')}`)
    if (status !== 200) return undefined
    for (const number of numbersIn(body)) world.history.findCopy(`An export of ${gateway.id}`, number)
    for (const [index, bytes] of [...gateway.archives, body].entries())
      files.push({ name: `${gateway.id}-${index}`, stream: streamOf(bytes) })
  }
  const result = await runAudit({ cards: world.keys.trust, files, ...period })
  const findings = [...result.findings()].flatMap(({ file, line, fault, shortfall, notice }) => {
    const { code, message } = fault ?? shortfall ?? notice ?? {}
    const kind = fault ? 'failure' : shortfall ? 'shortfall' : 'note'
    return code ? [`${kind} ${code}${file ? ` at ${file}:${line}` : ''}: ${message}`] : []
  })
  const deliveries = new Set([...result.rows()].map(({ digest, to }) => `${digest} ${to}`))
  result.close()
  return { status: result.status, answers: result.answers, erasures: result.erasures, findings, deliveries }
}

/** The facts that make a yes false, each with its question. */
function* groundsAgainstYes(world: World, scope: Scope): Generator<[keyof Audit['answers'] | 'all', string]> {
  const { history } = world
  const isGiven = (id?: string): boolean => scope.gateways.some((gateway) => gateway.id === id)
  const isBefore = (time = FOREVER): boolean => time < Math.min(scope.until - history.skewMs, scope.startedAt)
  const isAfter = (time: number): boolean => scope.since === 0 || time > scope.since + history.skewMs
  const isDated =
    history.episodesOf(
      ['clock'],
      world.gateways.map(({ id }) => id),
    ).length === 0
  const isHidden = ({ flow }: Message): boolean =>
    history.losses.some((loss) => loss.isHidden && flow.way.includes(loss.gateway))
  const known = history.events.filter((each) => isDated && isGiven(each.flow.way[0]) && isBefore(each.acceptedAt))

  for (const { message, party, reasons } of missingDeliveries(world)) {
    const isNoLoss = reasons.some((reason) => ['withdrawn', 'withheld'].includes(reason))
    // What was sent before the period counts if it was still open when the period began.
    const counts = isAfter(message.madeAt) || reasons.length === 0
    if (known.includes(message) && counts && !isNoLoss && !isHidden(message))
      yield ['arrived', `${party} has not got envelope ${message.number}${reasons.length > 0 ? ` (${reasons})` : ''}`]
  }

  for (const message of known) {
    const { number, erasures, flow, madeAt, requests } = message
    const passed = flow.way.filter((id) =>
      message.crossings.some(({ from, sentAt }) => from === id && isBefore(sentAt)),
    )
    const bound = erasures.flatMap((each) => (isBefore(each.doneAt) ? boundBy(history, message, each).slice(1) : []))
    const unasked = bound.find(
      (id) => passed.includes(id) && !requests.some(({ to }) => to === id) && !message.erasedAt.has(id),
    )
    if (unasked && !isHidden(message) && !mayHaveExpired(history, message))
      yield ['erased', `${unasked} has not been asked to erase envelope ${number}`]

    const omitted = passed.find((id) => !isGiven(id))
    if (omitted && isAfter(madeAt) && !isHidden(message))
      yield [message.policy.residency === 'any' ? 'arrived' : 'stayed', `envelope ${number} passed ${omitted}, whose export was not given`]

    const loss = history.losses.find(
      (each) => each.gateway === flow.way[0] && each.since < madeAt && wasIn(message, each),
    )
    const isOnRecord = loss && world.gateway(loss.gateway).archives.length > 0
    const isSeenByOthers = passed.slice(1).some(isGiven)
    if (
      loss &&
      !isOnRecord &&
      isAfter(madeAt) &&
      (message.acceptedAt ?? FOREVER) < loss.at &&
      loss.at < scope.startedAt &&
      (!loss.isHidden || isSeenByOthers) &&
      !message.isSigned
    )
      yield ['all', `${loss.gateway} has lost its record of envelope ${number}`]
  }
}

/** An honest history gets no failure, and a no only for something that did go wrong. */
function checkBlame(world: World, scope: Scope, { status, answers, erasures, findings }: Verdict): void {
  const { history, plan } = world
  const blame = (text: string): void => history.violate(7, `${describe(world, scope)} of an honest history ${text}`)
  const first = (kind: string): string | undefined => findings.find((line) => line.startsWith(kind))
  const everyone = world.gateways.map(({ id }) => id)
  const had = (...kinds: Parameters<typeof history.episodesOf>[0]): boolean =>
    history.episodesOf(kinds, everyone).length > 0
  const hasLostHistory = history.losses.some(({ isHarmless }) => !isHarmless)
  const isWhole = scope.gateways.length === everyone.length && scope.since === 0 && scope.until === FOREVER

  // A gateway that does not yet know of its loss cannot have recorded it.
  const isUnrecorded = history.losses.some(
    ({ isHidden, at }) => isHidden || (!world.isCalm && at > scope.startedAt - 60_000),
  )
  if (status === 'failed' && !isUnrecorded && !had('revocation')) blame(`fails: ${first('failure')}`)
  if (status === 'incomplete' && isWhole && world.isCalm && !hasLostHistory && !had('revocation'))
    blame(`falls short: ${first('shortfall')}`)
  if (answers.stayed.answer === 'no') blame(`says that data left its residency: ${answers.stayed.text}`)

  // A gateway that never heard the answer to a delivery rightly counts it as lost when it gives the envelope up.
  const wasGivenUp = (message: Message): boolean =>
    message.kind === 'event' &&
    (mayHaveExpired(history, message) ||
      message.discardedFor.size > 0 ||
      message.erasures.some(({ gateway }) => gateway !== message.flow.way[0]))
  const isUnsendable = hasLostHistory && (retentionMsOf(plan) < history.now() || missingDeliveries(world).length > 0)
  if (answers.arrived.answer === 'no' && !history.envelopes.some(wasGivenUp) && !isUnsendable && !had('clock'))
    blame(`says that something was lost: ${answers.arrived.text}`)

  const wasDue =
    retentionMsOf(plan) < history.now() ||
    history.envelopes.some((each) => expiredBy(history, each) < history.now() + 2 * history.skewMs)
  const couldBeLate = had('clock') || (wasDue && (hasLostHistory || had('down', 'frozen', 'store')))
  if (answers.erased.answer === 'no' && !couldBeLate && !history.losses.some(({ withJournal }) => withJournal))
    blame(`says that content was kept too long: ${answers.erased.text}`)

  const everywhere = Number(/(\d+) carried out by every gateway[.,]/.exec(answers.erased.text)?.[1] ?? 0)
  const fromOrigin = history.events.filter(
    ({ erasures, flow, copiedAt }) => copiedAt.size > 0 || erasures.some(({ gateway }) => gateway === flow.way[0]),
  )
  if (isWhole && everywhere > fromOrigin.length && !wasDue && !hasLostHistory && erasures.done > 0)
    blame('says that every gateway has carried out an erasure of which the origin knows nothing')
}

/** Every delivery to a hub is on record, unless its gateway has lost that part of its ledger. */
function checkEvidence({ history }: World, { deliveries }: Verdict): void {
  for (const { number, digest, due, flow } of history.events) {
    if (history.losses.some(({ gateway, isHarmless }) => flow.way.includes(gateway) && !isHarmless)) continue
    for (const hub of due.filter((party) => party !== gatewayOf(party)))
      if (history.arrivals.get(hub)?.has(number) && !deliveries.has(`${digest} ${hub}`))
        history.violate(3, `no export shows that envelope ${number} went to ${hub}`)
  }
}

function describe(world: World, { gateways, since, until }: Scope): string {
  const whose = gateways.length < world.gateways.length ? ` of only ${gateways.map(({ id }) => id).join(' and ')}` : ''
  return `the audit${whose}${since > 0 ? ` since ${since / 1000} s` : ''}${until < FOREVER ? ` until ${until / 1000} s` : ''}`
}

async function* streamOf(bytes: Buffer): AsyncGenerator<Buffer> {
  yield bytes
}
