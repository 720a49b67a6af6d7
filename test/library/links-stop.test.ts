import { expect, test, vi } from 'vitest'
import { Links } from '../../src/gateway/links/links.js'
import { TestClock } from '../support/clock.js'

/** Runs one link, which takes as long to stop as `stop` does. */
function linksWith(clock, stop) {
  const links = new Links({
    runtime: { clock },
    networkFor: () => ({}),
    shards: [{ index: 1, context: {} }],
    health: { of: () => ({ forget() {} }) },
  })
  links.run([{ peer: 'globex.gateway', connector: { via: 'pull', open: () => ({ stop }) } }])
  return links
}

test('a gateway waits for its links to stop, but not for ever', async () => {
  const [clock, stopped] = [new TestClock(), vi.fn()]
  clock.speed(0)
  await linksWith(clock, async () => undefined).stop(3000)

  const stopping = linksWith(clock, () => new Promise(() => undefined))
    .stop(3000)
    .then(stopped)
  clock.pass(7999)
  await Promise.resolve().then().then()
  expect(stopped).not.toHaveBeenCalled()
  clock.pass(1)
  await stopping
  expect(stopped).toHaveBeenCalled()
})
