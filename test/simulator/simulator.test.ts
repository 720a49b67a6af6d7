import { beforeAll, expect, test } from 'vitest'
import { simulator } from '../support/simulator.js'

const { build, simulate } = simulator('seeds')
beforeAll(build)

test('a fixed set of seeds keeps every promise', async () => {
  const { code, output } = await simulate('--seeds', '1-12')
  expect(output).toMatch(/^12 of 12 seeds passed/)
  expect(code).toBe(0)
})

test.each([
  ['--seed', 'seven', 'whole number'],
  ['--seeds', '9-3', 'rising ranges'],
  ['--with', 'earthquake', 'Choose from calls, '],
])('%s %s is refused with advice', async (flag, value, advice) => {
  expect(await simulate(flag, value)).toEqual({ code: 1, output: expect.stringContaining(advice) })
})
