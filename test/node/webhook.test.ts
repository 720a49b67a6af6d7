import { describe, expect, test } from 'vitest'
import { eventually, mockServer, sleep } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { hub, textOf } from '../support/parties.js'
import { auditClean, numbered } from '../support/scenario.js'

/** A gateway whose reader is a webhook. `answer` gives a status for a payload, or `hang up`. */
async function withWebhook(answer) {
  const taken = []
  const webhook = await mockServer(async (request, body, response) => {
    const text = textOf(JSON.parse(body))
    const status = await answer(text)
    if (status === 'hang up') return request.socket.destroy()
    if (status === 204) taken.push(text)
    response.writeHead(status).end()
  })
  return { gateway: await single({ peers: hub('acme.reader', 'DE', { webhook }) }), taken }
}

describe('a webhook', () => {
  test.each([500, 'hang up'])('that answers %s to one envelope gets those behind it', async (failure) => {
    const { gateway, taken } = await withWebhook((text) => (text === '1' ? failure : 204))
    await gateway.send('acme.hub', numbered(3))
    await gateway.expectPeer('acme.reader', { delivered: 2, parked_by_code: { 'webhook-failed': 1 } }, 10_000)
    expect(await gateway.peer('acme.reader')).toMatchObject({ state: 'up' })
    expect(taken).toEqual(['0', '2'])
    await auditClean(gateway)
  })

  test('that is slow to fail several in a row gets those behind them', async () => {
    const { gateway, taken } = await withWebhook((text) => (Number(text) < 2 ? sleep(260, 500) : 204))
    await gateway.send('acme.hub', numbered(4))
    await gateway.expectPeer('acme.reader', { delivered: 2, parked: 2 }, 15_000)
    expect(taken).toEqual(['2', '3'])
  })

  test('that is simply down keeps its order, and has nothing parked', async () => {
    const failed = []
    let isDown = true
    const { gateway, taken } = await withWebhook((text) => (isDown && failed.push(text) ? 500 : 204))
    await gateway.send('acme.hub', numbered(4))
    await eventually(() => expect(failed).toContain('1'))
    await sleep(50)
    isDown = false
    await gateway.expectPeer('acme.reader', { delivered: 4, parked: 0 })
    expect(taken).toEqual(['0', '1', '2', '3'])
  })
})
