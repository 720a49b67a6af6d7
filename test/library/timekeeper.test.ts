// Seeded lives of a clock: it runs true, it is stepped, and partners and the operator say what they make of it.
import { expect, test } from 'vitest'
import { Timekeeper } from '../../src/gateway/clock/timekeeper.js'
import { TestClock } from '../support/clock.js'
import { dice, range } from '../support/environment.js'

const [SECOND, MINUTE, DAY] = [1000, 60_000, 86_400_000]
const SELF = 'acme.gateway'

function life(seed, { guarded = true, stoppedFor = 0 } = {}) {
  const clock = new TestClock()
  clock.speed(0)
  const keeper = new Timekeeper(SELF, clock, () => undefined, guarded, clock.now() - stoppedFor)
  const { below, pick } = dice(seed)
  return {
    clock,
    keeper,
    pick,
    between: (least, most) => least + below(most - least),
    /** What may be done by the clock just now. */
    async expectTo(standing) {
      const outcome = keeper.now().then(
        (time) => (Math.abs(time - clock.now()) > SECOND ? 'misdate' : keeper.mayErase ? 'erase' : 'date'),
        ({ code }) => code === 'clock-ahead' && keeper.doubt && !keeper.mayErase && 'refuse',
      )
      const waiting = new Promise((resolve) => setImmediate(resolve, keeper.mayErase ? 'erase too soon' : 'wait'))
      expect(await Promise.race([outcome, waiting]), `seed ${seed}`).toBe(standing)
    },
  }
}

/** Stays in doubt whatever time passes and whatever cannot bear it out, and then gets out of it in one of three ways. */
async function sitOutDoubt({ clock, keeper, pick, between, expectTo }, ahead) {
  for (const _ of range(4)) {
    await expectTo('refuse')
    pick([
      () => clock.pass(between(1, 30 * DAY)),
      () => keeper.compare('globex', clock.now(), false),
      () => keeper.compare('globex', clock.now() + pick([1, -1]) * between(6 * MINUTE, DAY), true),
    ])()
  }
  await expectTo('refuse')
  pick([
    () => keeper.confirm(SELF),
    () => keeper.compare('globex', clock.now() + between(-4 * MINUTE, 4 * MINUTE), true),
    () => clock.step(-ahead),
  ])()
}

/** Each begins and ends with a clock that is believed. */
const EPISODES = {
  async 'time passes, and a partner is wrong'({ clock, keeper, pick, between }) {
    clock.pass(pick([between(1, 20 * SECOND), between(1, 400 * DAY)]))
    keeper.compare('globex', clock.now() + between(-400 * DAY, 400 * DAY), pick([true, false]))
  },
  async 'a small correction'({ clock, between }) {
    clock.step(between(-280 * SECOND, 280 * SECOND))
  },
  async 'a step back, put right later'({ clock, between, expectTo }) {
    const behind = between(6 * MINUTE, 900 * DAY)
    clock.step(-behind)
    await expectTo('erase')
    clock.pass(between(1, DAY))
    await expectTo('erase')
    clock.step(behind)
  },
  async 'a step of days, which lasts'({ clock, between, expectTo }) {
    clock.step(between(6 * MINUTE, 6.9 * DAY))
    for (const [standing, ms] of [
      ['wait', 2900],
      ['wait', 200],
      ['date', 21_800],
      ['date', 200],
    ]) {
      await expectTo(standing)
      clock.pass(ms)
    }
  },
  async 'a step of days, taken back'({ clock, between, expectTo }) {
    const ahead = between(6 * MINUTE, 6.9 * DAY)
    clock.step(ahead)
    await expectTo('wait')
    clock.pass(between(1, 19 * SECOND))
    clock.step(-ahead)
  },
  async 'a step of days, which a partner denies'(life) {
    const ahead = life.between(6 * MINUTE, 6.9 * DAY)
    life.clock.step(ahead)
    life.keeper.compare('globex', life.clock.now() - ahead, life.pick([true, false]))
    await sitOutDoubt(life, ahead)
  },
  async 'steps of days that add up to over a week'(life) {
    life.clock.step(4 * DAY)
    await life.expectTo('wait')
    life.clock.pass(life.between(1, 19 * SECOND))
    life.clock.step(4 * DAY)
    await sitOutDoubt(life, 8 * DAY)
  },
  async 'a step of over a week'(life) {
    const ahead = life.between(7.1 * DAY, 900 * DAY)
    life.clock.step(ahead)
    await sitOutDoubt(life, ahead)
  },
}

test('a clock is believed, waited for or doubted as its steps deserve, whatever came before', async () => {
  for (const seed of range(100)) {
    const each = life(seed)
    for (const _ of range(12)) {
      await each.pick(Object.values(EPISODES))(each)
      await each.expectTo('erase')
    }
  }
})

test('a start after a stop of days dates at once and erases later, and one after over a week is in doubt', async () => {
  for (const seed of range(20)) {
    const { between } = life(seed)
    await life(seed, { stoppedFor: between(-DAY, 4 * MINUTE) }).expectTo('erase')

    const short = life(seed, { stoppedFor: between(6 * MINUTE, 6.9 * DAY) })
    await short.expectTo('date')
    short.clock.pass(25_100)
    await short.expectTo('erase')

    const stoppedFor = between(7.1 * DAY, 900 * DAY)
    const long = life(seed, { stoppedFor })
    await sitOutDoubt(long, stoppedFor)
    await long.expectTo('erase')
  }
})

test('a confirmation holds for a minute, and not across a step', () => {
  const { clock, keeper } = life(0)
  const seen = [keeper.confirmedBy]
  for (const event of [
    () => keeper.compare('globex', clock.now(), true),
    () => keeper.confirm(SELF),
    () => keeper.compare('globex', clock.now(), true),
    () => clock.pass(59 * SECOND),
    () => clock.pass(2 * SECOND),
    () => keeper.confirm(SELF),
    () => clock.step(-6 * MINUTE),
  ]) {
    event()
    seen.push(keeper.confirmedBy)
  }
  expect(seen).toEqual([undefined, 'globex', SELF, SELF, SELF, undefined, SELF, undefined])
})

test("a platform's clock is never doubted", async () => {
  const { clock, keeper, between, expectTo } = life(0, { guarded: false, stoppedFor: 900 * DAY })
  for (const _ of range(20)) {
    clock.step(between(-900 * DAY, 900 * DAY))
    keeper.compare('globex', 0, true)
    await expectTo('erase')
  }
})
