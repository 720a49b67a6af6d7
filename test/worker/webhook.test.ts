import { Webhook } from 'standardwebhooks'
import { expect, onTestFinished, test } from 'vitest'
import { mockServer } from '../support/environment.js'
import { bundleForWorkerd, miniflare } from '../support/runtimes.js'

test('in workerd a webhook signs its call, and a timeout may be the fault of the envelope', async () => {
  const calls = []
  const url = await mockServer(({ headers }, body) => void calls.push([body, headers]))
  const secret = Buffer.alloc(32, 7).toString('base64')
  const worker = miniflare(
    bundleForWorkerd(`
      import { systemClock } from './dist/base/clock.js'
      import { generateKey } from './dist/chain/signer.js'
      import { standardNetwork as network } from './dist/client/network.js'
      import { WebhookSink } from './dist/connectors/webhook/sink.js'
      const clock = { ...systemClock, after: (ms, step) => systemClock.after(ms / 30, step) }
      const setup = () => ({ signer: () => ({ ...generateKey(), id: 'acme.gateway' }) })
      const plan = { url: '${url}', format: 'envelope', secrets: ['${secret}'], concurrency: 1 }
      export default {
        async fetch() {
          const sink = new WebhookSink({ peer: 'acme.erp', setup, clock, network }, plan)
          return Response.json(await sink.send([{ text: '{"city":"Köln"}', digest: 'abc', position: 1 }], false))
        },
      }`),
  )
  onTestFinished(() => worker.dispose())
  const report = await (await worker.dispatchFetch('http://127.0.0.1/')).json()
  expect(report).toMatchObject({ failure: { code: 'timeout' }, suspect: { likely: 'peer' } })
  expect(new Webhook(secret).verify(...calls[0])).toEqual({ city: 'Köln' })
})
