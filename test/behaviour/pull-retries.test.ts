import { expect, test } from 'vitest'
import { unstartedPair } from '../support/gateway.js'
import { numbered, numbersIn } from '../support/scenario.js'

test('a partner that pulls again gets what was held for it, though it was never sent that far', async () => {
  const { acme, globex } = await unstartedPair({ link: 'pull' })
  const routes = globex.config.routes.splice(0)
  await Promise.all([acme.start(), globex.start()])
  for (const number of [1, 2]) {
    await acme.send('acme.hub', numbered(1, number))
    await acme.expectPeer(globex.id, { parked: number })
  }
  await globex.stop()
  await acme.expectPeer(globex.id, { sockets: 0 })
  await acme.send('acme.hub', numbered(1, 3))
  await acme.admin(`redrive?peer=${globex.id}`, { method: 'POST' })

  Object.assign(globex.config, { routes })
  await globex.start()
  await acme.expectPeer(globex.id, { delivered: 3, parked: 0, backlog: 0 }, 10_000)
  expect(numbersIn(await globex.receive('globex.hub', 3))).toEqual([1, 2, 3])
})
