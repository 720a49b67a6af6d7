// The console: a page that holds no data, and the views that it fetches with an operator's credential.
import { Hono, type Context as HonoContext } from 'hono'
import { html } from 'hono/html'
import { authorise } from '../api/operators.js'
import type { AppOptions } from '../api/options.js'
import { asRefusal } from '../api/problem.js'
import { HASH } from '../chain/schema.js'
import type { Role } from '../config/operators.js'
import { OUTCOMES } from '../gateway/commit/outcomes.js'
import type { Gateway } from '../gateway/gateway.js'
import { mergeStatus, type Status } from '../gateway/operations/status.js'
import type { ShardCalls } from '../gateway/shard.js'
import { ACTIONS, sinceRedrive } from './actions.js'
import { decisions } from './decisions.js'
import { type Context, type Html, text, time } from './html.js'
import { overview } from './overview.js'
import { page, policyFor } from './page.js'
import { parkedView } from './parked.js'
import { causeIn, countIn, type Query } from './query.js'
import { requestView, tracesView } from './traces.js'
import { healthLine } from './trouble.js'

const HEADERS = { 'cache-control': 'no-store', 'x-content-type-options': 'nosniff', 'referrer-policy': 'no-referrer' }
const BACK = html`<p data-key="back"><a href="#">← Overview</a></p>`

type View = (context: Context, query: Query) => Promise<Html>

export function consoleRoutes(gateway: Gateway, options: AppOptions): Hono {
  const { log } = options
  const views: Record<string, View> = {
    async overview(context) {
      const shards = await readEach(context.status, (shard) => shard.activity())
      return overview(context, shards, await gateway.shard(0).documents.versions())
    },

    async decisions(context, query) {
      const outcome = OUTCOMES.find((each) => each === query.outcome)
      return html`${BACK}${decisions(await readEach(context.status, (shard) => shard.latest(outcome)), outcome)}`
    },

    async parked(context, { after = '', ...cause }) {
      const query = { ...causeIn(cause), after: after.split(',').map(countIn) }
      return html`${BACK}${parkedView(context, query, await gateway.each((shard) => shard.activity(query)))}`
    },

    async traces(context, { message_id: typed = '' }) {
      // An id may really end in a space, so try it as typed first. More often the space came from pasting.
      let found = await gateway.trace({ messageId: typed })
      if (found.length === 0 && typed !== typed.trim()) found = await gateway.trace({ messageId: typed.trim() })
      const request =
        found.length === 0 && HASH.test(typed.trim()) && (await gateway.dataSubjects.request(typed.trim()))
      return html`${BACK}${request ? requestView(request) : tracesView(context, typed, found)}`
    },
  }

  /** The status is available even while the store is unreachable, which is when it is needed most. */
  async function readEach<T>({ problems }: Status, read: (shard: ShardCalls) => Promise<T>): Promise<T[]> {
    if (problems.some(({ code }) => code === 'store-unavailable')) return []
    return gateway.each(read).catch((error: unknown) => {
      const problem = asRefusal(error, log)
      if (!problems.some(({ code }) => code === problem.code)) problems.push(problem)
      return []
    })
  }

  async function contextOf(c: HonoContext, needed: Role): Promise<Context> {
    const signedIn = await authorise(gateway, options, c, needed)
    const { setup } = gateway
    const shards = await gateway.each((shard) => shard.status())
    const now = gateway.clock.now()
    const status = mergeStatus(setup, shards, now)
    const incidents = await readEach(status, (shard) => shard.incidents())
    return {
      setup,
      ...signedIn,
      mayAct: signedIn.role === 'operator',
      now,
      shards,
      status,
      incidents,
    }
  }

  /** Each part replaces the page element with the same id. The script recognises the response by its first tag. */
  async function answer(c: HonoContext, view: View): Promise<Response> {
    const context = await contextOf(c, 'viewer')
    const { gateway: id, location } = context.status
    const query = c.req.query()
    // Render the view before the health line, because rendering may add a problem.
    const drawn = await view(context, query)
    const parts = html`<div id="gateway">${text(id)}${location && ` in ${location}`}</div>
<div id="who">${whoIs(context)}</div>
<div id="health">${healthLine(context)}</div>
<div id="as-of">As of ${time(context.now)}</div>
<div id="since">${query.follow && sinceRedrive(context, query.follow, countIn(query.delivered))}</div>
<div id="view">${drawn}</div>`
    return c.html(parts, 200, { ...HEADERS, 'content-security-policy': "default-src 'none'" })
  }

  const app = new Hono()
  app.get('/console', (c) => {
    const nonce = crypto.randomUUID()
    return c.html(page(nonce, gateway.setup.config.operator_login !== undefined), 200, {
      ...HEADERS,
      'content-security-policy': policyFor(nonce),
    })
  })
  // Relative, as all the console's addresses are, so that it works under a proxy's prefix.
  app.get('/console/', (c) => c.redirect('../console'))
  for (const [path, view] of Object.entries(views)) app.get(`/console/${path}`, (c) => answer(c, view))
  for (const [path, action] of Object.entries(ACTIONS))
    app.post(`/console/${path}`, async (c) => {
      const context = await contextOf(c, 'operator')
      const peer = context.status.peers.find(({ id }) => id === c.req.query('peer'))
      return c.json(
        peer
          ? await action(gateway, context, peer, c.req.query())
          : { outcome: 'That peer has been removed, and nothing waits for it.' },
        200,
        HEADERS,
      )
    })
  return app
}

function whoIs({ operator: { name, via }, role, mayAct }: Context): Html {
  const who = via === 'admin-token' ? 'with the shared admin token' : html`as <b>${text(name)}</b>`
  return html`Signed in ${who} <span class="tag">${role}${!mayAct && ', read-only'}</span>`
}
