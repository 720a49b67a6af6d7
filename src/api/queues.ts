// The routes of work queues.

import { type Context, Hono } from 'hono'
import { readParameters } from '../base/parameters.js'
import { invalidField, Refusal } from '../base/refusal.js'
import { LEASE_ANSWERS, type LeaseAnswer, PULL, type Pulled, QUEUE_NAME } from '../client/queue-protocol.js'
import { readTopicsParameter } from '../envelope/topic.js'
import type { Gateway } from '../gateway/gateway.js'
import type { Pull, QueueRequests } from '../gateway/queue-requests.js'
import type { Intake } from './intake.js'
import type { Authenticate } from './options.js'

const MAX_TOPICS_LENGTH = 2048

export function queueRoutes(gateway: Gateway, authenticate: Authenticate, intake: Intake): Hono {
  /** A JWT that can only subscribe may work on a queue, but may not delete it. */
  async function queueOf(c: Context, deletes = false): Promise<{ queue: QueueRequests; hub: string }> {
    const { bearer, peer } = await authenticate(c, deletes)
    if (peer.gateway) throw new Refusal('forbidden', 'Queues are for hubs. A gateway uses pull_from.')
    const name = c.req.param('name') ?? ''
    if (!QUEUE_NAME.test(name))
      throw invalidField(
        'queue',
        'must be 1 to 128 letters, digits, dots, hyphens and underscores. Choose another name.',
      )
    return { queue: gateway.queue(bearer, name), hub: peer.id }
  }

  const app = new Hono()
  app.post('/:name/pull', async (c) => {
    const { queue } = await queueOf(c)
    // Some clients cannot post without a body, and send {} or null.
    if (Number(c.req.header('content-length')) > 'null'.length)
      throw invalidField(
        'body',
        'is not read by a pull. Put the parameters into the URL, as in pull?topics=orders.>&max=10.',
      )
    const pulled = await queue.pull(readPull(new URL(c.req.url).search), () => c.req.raw.signal)
    return new Response(textOf(pulled), { headers: { 'content-type': 'application/json' } })
  })
  for (const type of Object.keys(LEASE_ANSWERS) as LeaseAnswer[])
    app.post(`/:name/${type}`, async (c) => {
      const { queue, hub } = await queueOf(c)
      const { lease: asked } = readParameters(new URL(c.req.url).search, type === 'extend' ? ['lease'] : [])
      const body = await intake.json<{ leases: string[]; code?: string; lease?: number }>(
        c.req.raw,
        hub,
        LEASE_ANSWERS[type],
      )
      return c.json(
        await queue.answer(body.leases, { type, code: body.code, seconds: body.lease ?? numberIn('lease', asked) }),
      )
    })
  app.delete('/:name', async (c) => {
    await (await queueOf(c, true)).queue.delete()
    return c.body(null, 204)
  })
  app.all('/*', () => {
    throw new Refusal(
      'not-found',
      'A queue takes POST /v1/queues/NAME/pull, ack, retry, park or extend, and DELETE /v1/queues/NAME.',
    )
  })
  return app
}

function readPull(search: string): Pull {
  const { topics, max, wait, lease, max_attempts } = readParameters(search, [
    'topics',
    'max',
    'wait',
    'lease',
    'max_attempts',
  ])
  if (topics && topics.length > MAX_TOPICS_LENGTH)
    throw invalidField('topics', `is longer than ${MAX_TOPICS_LENGTH} characters. Use wildcards.`)
  return {
    topics: readTopicsParameter(topics),
    maxAttempts: numberIn('max_attempts', max_attempts),
    max: numberIn('max', max) ?? PULL.max.usual,
    seconds: numberIn('lease', lease) ?? PULL.lease.usual,
    waitMs: (numberIn('wait', wait) ?? PULL.wait.usual) * 1000,
  }
}

function numberIn(name: keyof typeof PULL, text?: string): number | undefined {
  if (text === undefined) return undefined
  const [{ least, most }, isSeconds] = [PULL[name], name === 'wait' || name === 'lease']
  const value = (isSeconds ? /^\d+(\.\d+)?$/ : /^\d+$/).test(text) ? Number(text) : Number.NaN
  if (value >= least && value <= most) return value
  throw invalidField(name, `must be ${isSeconds ? 'a number of seconds' : 'a whole number'} from ${least} to ${most}.`)
}

/** Each envelope goes into the answer as the text that was stored, so that its bytes stay the same. */
function textOf({ messages, erasures }: Pulled<string>): string {
  const texts = messages.map(({ envelope, ...rest }) => `${JSON.stringify(rest).slice(0, -1)},"envelope":${envelope}}`)
  return `{"messages":[${texts.join(',')}],"erasures":${JSON.stringify(erasures)}}\n`
}
