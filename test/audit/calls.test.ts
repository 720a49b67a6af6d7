import { describe, expect, test } from 'vitest'
import { createReply, createRequest } from '../../src/envelope/call.js'
import { replyIdOf } from '../../src/envelope/pieces.js'
import { openStamped } from '../../src/envelope/stamped/signing.js'
import { trailTexts } from '../../src/evidence/entry.js'
import { peerIn } from '../../src/terms/terms.js'
import { audit, auditWith, rewritten } from '../support/audit.js'
import { stamped } from '../support/parties.js'
import { HOUR, MINUTE, SECOND, World } from './model.js'

const YES = ['yes', 'yes', 'yes']
const POLICY = { classification: 'confidential', residency: 'EU', model_class: 'frontier-ok', ttl_seconds: 30 }
const [ASKER, SERVICE, OTHER] = ['acme.hub', 'acme.service', 'acme.other']

/** A gateway that signs whatever a test has it write. Its terms let each of its hubs call each other. */
function gatewayOfCalls({ calls = true } = {}) {
  const world = new World()
  const acme = world.gateway('acme', 'DE')
  for (const id of [SERVICE, OTHER]) acme.place(id, 'DE')
  const hubs = [ASKER, SERVICE, OTHER]
  const routeAll = (calls) =>
    acme.change((terms) => {
      terms.routes = hubs.flatMap((from) =>
        hubs
          .filter((to) => to !== from)
          .map((to) => ({ from, to, topics: ['>'], origins: ['*'], ...(calls && { calls }) })),
      )
    })
  routeAll(calls)
  world.pass(HOUR)

  /** Returns the envelope and its digest. */
  const write = (draft, from, to, { type = 'admitted', ...fields } = {}) => {
    world.pass(10)
    const envelope = signedFor(draft, from)
    const message = openStamped(envelope)
    const releases = to.map((peer) => acme.stamp({ to: peer }, envelope))
    const own = type === 'admitted' ? { withheld: [] } : { replaces: envelope.signed_by[0].signature }
    const defined = JSON.parse(JSON.stringify({ terms: acme.termsHash, from, ...own, ...fields }))
    acme.write(type, defined, trailTexts(message, releases))
    return { envelope, digest: message.digest }
  }
  const signedFor = (draft, from) =>
    stamped({ ...draft, signed_by: undefined }, acme.signer, acme.signer, {
      at: acme.now,
      vouched: peerIn(acme.terms, from),
    })
  const compose = () => {
    const meta = { published_at_ns: `${acme.now}000000` }
    const request = { method: 'GET', path: '', query: '', headers: new Headers() }
    const envelope = signedFor(createRequest(request, { topic: 'pricing', sovereignty: POLICY, meta }), ASKER)
    return { envelope, digest: openStamped(envelope).digest }
  }
  const ask = (to = [SERVICE]) => write(compose().envelope, ASKER, to)
  const reply = (
    { envelope, digest },
    { from = SERVICE, to = [ASKER], edit = (same) => same, piece, ...fields } = {},
  ) =>
    write(edit(createReply(envelope, digest, { body: 'yes' }, piece, acme.now)), from, to, {
      answers: { asker: ASKER, origin: ASKER },
      ...fields,
    })
  const deliver = ({ digest }, to) => acme.write('delivered', { to, via: 'call', digests: [digest] })
  const erase = ({ digest }, undelivered = [], reason = 'expiry') =>
    acme.write('erased', { envelopes: [{ digest, reason, undelivered }] })
  const check = (period, options = {}) => {
    world.pass(SECOND)
    return auditWith(options, [acme], acme.export(period))
  }
  return { world, acme, write, compose, ask, reply, deliver, erase, routeAll, check }
}

const ANSWERS = { asker: ASKER, origin: ASKER }
const withMeta = (meta) => (envelope) => ({ ...envelope, meta: { ...envelope.meta, ...meta } })

const piece = (index, isLast = false) => ({ piece: { index, isLast } })

/** Replies to one request with these pieces, in this order. */
const streamOf =
  (...pieces) =>
  (g) => {
    const request = g.ask()
    for (const each of pieces) g.reply(request, each)
  }

const FORGERIES = {
  'reply-unrequested': {
    'to a request that was never admitted': (g) => g.reply(g.compose()),
    'that only a restamp records': (g) => g.reply(g.compose(), { type: 'restamped' }),
    'from a peer that was not asked': (g) => g.reply(g.ask(), { from: OTHER }),
    'on another topic': (g) => g.reply(g.ask(), { edit: withMeta({ topic: 'other' }) }),
    'under the id of another request': (g) =>
      g.reply(g.ask(), { edit: withMeta({ message_id: replyIdOf('0'.repeat(64)) }) }),
    'as a piece with a longer ttl than its request': streamOf(piece(0), {
      ...piece(1),
      edit: (envelope) => ({ ...envelope, sovereignty: { ...POLICY, ttl_seconds: 31 } }),
    }),
    'as a piece that comes hours later': (g) => {
      const request = g.ask()
      g.world.pass(2 * HOUR)
      g.reply(request, piece(1))
    },
    'without a parent': (g) => g.reply(g.ask(), { edit: (envelope) => ({ ...envelope, derived_from: undefined }) }),
    'whose entry names another origin': (g) => g.reply(g.ask(), { answers: { asker: ASKER, origin: OTHER } }),
    'before its request': (g) => {
      const request = g.compose()
      g.reply(request)
      g.write(request.envelope, ASKER, [SERVICE])
    },
    'to an ordinary envelope': (g) => {
      g.routeAll(false)
      const request = g.ask()
      g.routeAll(true)
      g.reply(request)
    },
  },
  'policy-loosened': {
    'a looser reply': (g) =>
      g.reply(g.ask(), { edit: (envelope) => ({ ...envelope, sovereignty: { ...POLICY, residency: 'any' } }) }),
  },
  'no-route': {
    'a tool that the route does not allow': (g) => {
      g.acme.change((terms) => {
        terms.routes = terms.routes.map((route) => ({ ...route, tools: ['list_*'] }))
      })
      g.write(g.compose().envelope, ASKER, [SERVICE], {
        allowed_by: { route: 0, tools: 'list_*', tool: 'delete_order' },
      })
    },
  },
  'reply-repeated': {
    'with other content': (g) => {
      const request = g.ask()
      g.reply(request)
      g.reply(request)
    },
    'as a piece that has come before': streamOf(piece(0), piece(1), piece(1, true)),
    'as a piece beyond the last': streamOf(piece(0), piece(1, true), piece(2)),
    'as a last piece before a later one': streamOf(piece(2), piece(1, true)),
    'as a stream beside a whole reply': streamOf({}, piece(1)),
    'after the first was erased': (g) => {
      const request = g.ask()
      for (const each of [request, g.reply(request)]) g.erase(each, [], 'retention')
      g.reply(request)
    },
    'passed off as a restamp': (g) => {
      const request = g.ask()
      g.reply(request)
      g.reply(request, { type: 'restamped' })
    },
  },
  'reply-misdirected': {
    'with an entry that calls the stranger its asker': (g) =>
      g.reply(g.ask(), { to: [OTHER], answers: { asker: OTHER, origin: OTHER } }),
    'by a restamp': (g) =>
      g.write(g.reply(g.ask()).envelope, SERVICE, [OTHER], {
        type: 'restamped',
        answers: { asker: OTHER, origin: ASKER },
      }),
    'as an ordinary envelope, under terms without calls': (g) => {
      const request = g.ask()
      g.routeAll(false)
      g.reply(request, { to: [OTHER], answers: undefined })
    },
  },
  'request-repeated': {
    'to two peers': (g) => g.ask([SERVICE, OTHER]),
    'twice in one entry': (g) => g.ask([SERVICE, SERVICE]),
    'in two entries': (g) => g.write(g.ask().envelope, ASKER, [SERVICE]),
    'by a repeat': (g) => g.write(g.ask().envelope, ASKER, [SERVICE], { repeat: true }),
    'by a restamp for another peer': (g) => g.write(g.ask().envelope, ASKER, [OTHER], { type: 'restamped' }),
  },
}

describe.each(Object.entries(FORGERIES))('%s', (code, cases) => {
  test.each(Object.entries(cases))('%s', async (_, forge) => {
    const gateway = gatewayOfCalls()
    forge(gateway)
    const { status, faults, rows, findings } = await gateway.check()
    expect([status, faults, rows.some(({ ok }) => !ok)]).toEqual(['failed', [code], true])
    expect(findings.find(({ fault }) => fault).authentic).toBe(true)
  })
})

test('a second reply from another origin fails, though its content and its sender are the same', async () => {
  const world = new World()
  const [acme, globex] = [world.gateway('acme', 'DE'), world.gateway('globex', 'FR')]
  acme.learn(globex)
  acme.change(({ routes }) => routes.push({ from: ASKER, to: globex.id, topics: ['>'], origins: ['*'], calls: true }))
  const admit = (envelope, from, to, fields) => {
    const texts = trailTexts(openStamped(envelope), [acme.stamp({ to }, envelope)])
    acme.write('admitted', { terms: acme.termsHash, from, withheld: [], ...fields }, texts)
  }
  const { envelope, digest } = gatewayOfCalls().compose()
  world.pass(HOUR)
  admit(acme.vouch(envelope), ASKER, globex.id)
  const first = globex.vouch(createReply(envelope, digest, {}))
  const second = stamped({ ...first, signed_by: undefined }, globex.signer, globex.signer, {
    at: acme.now,
    vouched: { id: 'globex.other', location: 'FR' },
  })
  for (const reply of [first, second])
    admit(stamped(reply, globex.signer, acme.signer, { at: acme.now }), globex.id, ASKER, { answers: ANSWERS })
  expect((await audit([acme, globex], world.exports()[0])).faults).toEqual(['reply-repeated'])
})

test('a restamp or a repeat is no second reply or release, and overlapping exports repeat nothing', async () => {
  const { acme, ask, reply, write, deliver, check } = gatewayOfCalls()
  const request = ask()
  write(request.envelope, ASKER, [SERVICE], { type: 'restamped' })
  const answer = reply(request)
  write(answer.envelope, SERVICE, [ASKER], { type: 'restamped', answers: ANSWERS })
  write(answer.envelope, SERVICE, [], { repeat: true, answers: ANSWERS })
  deliver(answer, ASKER)
  const result = await check()
  expect(result).toMatchObject({ status: 'passed', answers: YES })
  expect(new Set(result.rows.map((row) => `${row.call} ${row.request_digest} ${row.reply_digest}`))).toEqual(
    new Set(['request', 'reply'].map((role) => `${role} ${request.digest} ${answer.digest}`)),
  )
  expect((await audit([acme], acme.export(), acme.export())).status).toBe('passed')

  const withoutRequest = rewritten(acme.export(), acme.signer, (entries) =>
    entries.filter(({ digest }) => digest !== request.digest),
  )
  expect((await audit([acme], withoutRequest)).faults).toEqual(['reply-unrequested'])
})

test('a request that may lie before the export leaves the audit unable to tell, and only then', async () => {
  const { world, acme, ask, reply, compose, deliver, check } = gatewayOfCalls()
  const request = ask()
  world.pass(SECOND)
  const since = acme.now
  deliver(reply(request), ASKER)
  expect(await check({ since })).toMatchObject({ status: 'incomplete', faults: [], shortfalls: ['request-missing'] })
  expect((await audit([acme], acme.export({ until: since }), acme.export({ since }))).status).toBe('passed')
  expect((await check({ since }, { since: since + SECOND / 2 })).status).toBe('passed')
  reply(request)
  expect((await check({ since })).faults).toEqual(['reply-repeated'])

  world.pass(MINUTE)
  const later = acme.now
  world.pass(21 * MINUTE)
  reply(compose())
  expect(await check({ since: later })).toMatchObject({ faults: ['reply-unrequested'], shortfalls: [] })
})

test('release 0.1.0 takes such ids as ordinary envelopes, which they stay after an upgrade', async () => {
  const { acme, ask, reply, compose, write, erase, check } = gatewayOfCalls({ calls: false })
  const request = ask([SERVICE, OTHER])
  const ordinary = { answers: undefined, to: [ASKER, OTHER] }
  const [answer] = [reply(request, ordinary), reply(request, ordinary), reply(compose(), ordinary)]
  acme.change(({ routes }) => routes.push(...routes.map((route) => ({ ...route, calls: true }))))
  for (const to of [SERVICE, OTHER]) write(request.envelope, ASKER, [to], { type: 'restamped' })
  write(answer.envelope, SERVICE, [OTHER], { type: 'restamped' })
  erase(request, [SERVICE, OTHER])
  const { status, answers, rows } = await check()
  expect([status, answers[1], rows.filter(({ call }) => call)]).toEqual(['passed', 'no', []])
})

test('a failure that is written against an ordinary envelope does not hide its loss', async () => {
  const { world, acme, routeAll, check } = gatewayOfCalls()
  routeAll(false)
  const digest = acme.publish({ ttl_seconds: 30 })
  acme.write('call-failed', { digest, code: 'service-unreachable', by: acme.id, leg: 'request' })
  world.pass(MINUTE)
  expect(await check()).toMatchObject({ answers: ['yes', 'no', 'yes'], outcomes: { expired: 2 } })
})

test('a call waits until its deadline, and then has timed out, or has a reply that nobody collected', async () => {
  const { world, ask, reply, erase, check } = gatewayOfCalls()
  const [unanswered, answered] = [ask(), ask()]
  const answer = reply(answered)
  expect((await check()).answers[1]).toBe('not-shown')
  world.pass(30 * SECOND)
  erase(unanswered, [SERVICE])
  erase(answered)
  erase(answer, [ASKER])
  expect(await check()).toMatchObject({
    answers: YES,
    notices: ['call-timed-out', 'call-uncollected'],
    outcomes: { unknown: 2, delivered: 1 },
  })
})
