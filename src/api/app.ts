// The HTTP API for peers. It uses the standard Request and Response, so both runtimes serve it unchanged.

import { type Context, Hono } from 'hono'
import { cors } from 'hono/cors'
import { merged } from '../base/collections.js'
import { Refusal } from '../base/refusal.js'
import { type Bearer, UntimelyJwt } from '../chain/jwt.js'
import { HASH } from '../chain/schema.js'
import { type BatchAnswer, FOR_STORE, MAY_STREAM, PIPELINE } from '../client/protocol.js'
import type { Peer } from '../config/setup.js'
import type { PartList } from '../envelope/file.js'
import { GREETS_EVERY } from '../evidence/greeting.js'
import type { Submission } from '../gateway/admission/inspect.js'
import { authenticate, bearerToken, stillEntitled } from '../gateway/auth.js'
import type { Gateway } from '../gateway/gateway.js'
import type { Trace } from '../gateway/operations/trace.js'
import type { InheritedPolicy } from '../store/records.js'
import { adminRoutes } from './admin.js'
import { callRoutes } from './calls.js'
import { documentRoutes } from './documents.js'
import { admitBody, fileRoutes } from './files.js'
import { Intake } from './intake.js'
import type { AppOptions, Caller, Side } from './options.js'
import { partnerRoutes } from './partners.js'
import { asRefusal, problem, statusFor } from './problem.js'
import { queueRoutes } from './queues.js'
import { Sequencer } from './sequencer.js'
import { bodyKind, publication, refuseEncoded, refusePolicyHeaders } from './submissions.js'

const SIDES: Record<string, Side> = {
  '/v1/*': 'peers',
  '/admin/*': 'operators',
  '/metrics': 'operators',
  '/console/*': 'operators',
}
const LISTEN_SETTINGS = { peers: '`listen`', operators: '`admin_listen`' }

export function createApp(gateway: Gateway, options: AppOptions): Hono {
  const { clock } = gateway
  const app = new Hono()
  const intake = new Intake(options.memoryBudget, clock)
  const sequencer = options.pipelineDepth > 1 ? new Sequencer(clock) : undefined

  async function senderOf(c: Context, publishes: boolean): Promise<Caller> {
    // A replica with outdated settings would give a new peer a permanent error, so it must not answer.
    await options.confirm?.()
    const { setup } = gateway
    const bearer = authenticate(setup, bearerToken(c.req.header('authorization')), clock.now())
    if (publishes && bearer.scope)
      throw new Refusal('forbidden', 'This JWT can only subscribe. Use one without a scope.')
    options.onAuthenticated?.(c.env, bearer.id)
    const peer = stillEntitled(setup, bearer, clock.now())
    return { bearer, peer }
  }

  /** An empty batch is a request for the gateway's signed greeting. */
  async function greeting(bearer: Bearer, every = ''): Promise<BatchAnswer> {
    const statement = await gateway.greet(bearer, /^\d{1,4}$/.test(every) ? Number(every) * 1000 : undefined)
    return {
      results: [],
      receipts: [],
      statement,
      links: gateway.setup.peers.get(bearer.id)?.links.map(({ via }) => via),
    }
  }

  async function policyOf(digest: string): Promise<InheritedPolicy | undefined> {
    const found = HASH.test(digest) ? await gateway.each((shard) => shard.policies([digest])) : []
    return found.find((policies) => policies.has(digest))?.get(digest)
  }

  /** Senders measure clock drift from the Date header, which not every runtime adds. */
  const date = (): string => new Date(clock.now()).toUTCString()

  function answerWith(answer: BatchAnswer, batch: boolean): Response {
    const headers = {
      'content-type': 'application/json',
      date: date(),
      [PIPELINE.depth]: String(options.pipelineDepth),
    }
    return new Response(`${JSON.stringify(answer)}\n`, { status: batch ? 200 : statusFor(answer.results[0]), headers })
  }

  app.onError((error) => {
    if (error instanceof UntimelyJwt) options.onUntimelyJwt?.(error.signer, error.signedAt)
    const response = problem(asRefusal(error, options.log))
    response.headers.set('date', date())
    return response
  })
  app.notFound(() =>
    problem(
      new Refusal(
        'not-found',
        'There is no such endpoint. Use POST /v1/publish/TOPIC, POST /v1/envelopes, POST /v1/queues/NAME/pull or /v1/call/TOPIC.',
      ),
    ),
  )
  app.get('/healthz', (c) => c.json({ status: 'ok', built_at: options.builtAt }))
  app.get('/readyz', async (c) => {
    const ignore = c.req.query('ignore')
    const obstacle = await gateway.obstacle()
    // A load balancer that also carries subscribers sets `ignore`, because only subscribers can drain a full store.
    const isIgnored = obstacle?.code === 'store-full' && ignore === 'store-full'
    if (obstacle && !isIgnored) throw obstacle
    return c.json({ status: 'ready' })
  })

  for (const [path, side] of options.sideOf ? Object.entries(SIDES) : [])
    app.use(path, (c, next) => {
      if ((options.sideOf?.(c.env) ?? side) === side) return next()
      throw new Refusal('not-found', `This port is not for ${side}. Use the address in ${LISTEN_SETTINGS[side]}.`)
    })

  // The API uses no cookies, so a page from any origin may send requests with a token that it was given.
  const anyOrigin = cors({ exposeHeaders: ['*'], maxAge: 86_400 })
  app.use('/v1/*', (c, next) => (c.req.header('origin') ? anyOrigin(c, next) : next()))

  app.post('/v1/envelopes', async (c) => {
    const { bearer, peer } = await senderOf(c, true)
    refuseEncoded(c.req.raw.headers)
    refusePolicyHeaders(c.req.raw.headers, peer)
    const kind = bodyKind(c.req.raw.headers)
    if (!sequencer && c.req.header(PIPELINE.after) !== undefined)
      throw new Refusal('out-of-order', 'This gateway takes one batch at a time. Send it once the last is answered.')
    const admit = (turn?: () => Promise<void>): Promise<BatchAnswer> =>
      intake.with(c.req.raw, merged(kind, { peer: peer.id }), async (body) => {
        const submissions = kind.submissions(body)
        if (submissions.length === 0) return greeting(bearer, c.req.header(GREETS_EVERY))
        if (c.req.header(MAY_STREAM)) for (const each of submissions) each.streams = true
        await turn?.()
        return gateway.admit(bearer, submissions, c.req.header(FOR_STORE))
      })
    const answer = await (sequencer?.run(peer.id, c.req.header(PIPELINE.batch), c.req.header(PIPELINE.after), admit) ??
      admit())
    return answerWith(answer, kind.batch)
  })

  app.on(['POST', 'PUT'], '/v1/publish/:topic{.+}', async (c) => {
    const { bearer, peer } = await senderOf(c, true)
    const [request, topic] = [c.req.raw, c.req.param('topic')]
    refuseEncoded(request.headers)
    const submissionFor = async (payload: Uint8Array | PartList): Promise<Submission> =>
      publication({ request, topic, payload, peer, now: await options.now() }, policyOf)
    return answerWith(await admitBody(request, intake, { gateway, bearer, peer, submissionFor }), false)
  })
  app.route('/v1', fileRoutes(gateway, senderOf, options))

  app.route('/v1', callRoutes(gateway, senderOf, intake, options))

  app.route('/', partnerRoutes(gateway, senderOf, intake))

  app.route('/', documentRoutes(gateway, senderOf, intake))

  app.route('/v1/queues', queueRoutes(gateway, senderOf, intake))

  app.get('/v1/envelopes/:digest', async (c) => {
    const { peer } = await senderOf(c, true)
    const digest = c.req.param('digest').toLowerCase()
    const traces = HASH.test(digest) ? await gateway.trace({ digest }) : []
    const found = traces.find(({ from }) => from.includes(peer.id))
    if (!found)
      throw new Refusal(
        'not-found',
        'No envelope of yours has this digest. Use the digest from the answer to your POST.',
      )
    return c.json(traceForSender(peer, found))
  })

  app.delete('/v1/envelopes/:digest', async (c) => {
    const { peer } = await senderOf(c, true)
    const [erased] = await gateway.erase(c.req.param('digest').toLowerCase(), peer.id)
    return c.json(peer.vouched ? erased : { digest: erased?.digest, already: erased?.already })
  })

  app.delete('/v1/subscriptions/:name{.+}', async (c) => {
    const { peer } = await senderOf(c, true)
    await gateway.each((shard) => shard.forgetName(peer.id, c.req.param('name')))
    return c.body(null, 204)
  })

  // Each runtime handles WebSocket upgrades before they reach this route.
  app.get('/v1/subscribe', async (c) => {
    await senderOf(c, false)
    throw new Refusal(
      'upgrade-required',
      'This is a WebSocket. Connect with a WebSocket client, or `stampgate subscribe`.',
    )
  })

  return app.route('/', adminRoutes(gateway, options))
}

/** What a sender may see of its envelope's trace. Only a hub that this gateway signs for is told the destinations. */
function traceForSender(
  sender: Peer,
  { digest, status, code, destinations, withheld, erased_at, erasure }: Trace,
): object {
  const state = ['queued', 'parked', 'lost', 'expired', 'discarded', 'delivered'].find((worst) =>
    destinations.some((each) => each.state === worst),
  )
  const named = sender.vouched && {
    destinations: destinations.map((each) => ({ ...each, proof: undefined })),
    withheld,
    erasure: erasure && { ...erasure, confirmations: undefined, operator: undefined },
  }
  return { digest, status, code, state, erased_at, ...named }
}
