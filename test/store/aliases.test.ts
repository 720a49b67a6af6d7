import { expect, inject, test } from 'vitest'
import { write } from './commits.js'
import { describeEachStore } from './stores.js'

const ID = 'an id that is longer than one block: é😀'

/** The row that the code of 0.2.0 makes for ID under the alias "alias" of the hub "hub". */
const LEGACY = {
  name: '3061664828bf1990f347cb6de325e331',
  sealed: 'NcrUCK8KRQ/WR9//KULbhZmCAvEAYE+jnB1NRauIGTY1AA1DmIghv3h8hg==',
}

describeEachStore((make) => {
  async function opened() {
    const place = await make()
    const store = await place.open()
    const set = (sealed) => place.sql((schema) => `UPDATE ${schema}aliases SET sealed = '${sealed}'`)
    const shard = inject('store') === 'postgres' ? '0, ' : ''
    return {
      set,
      add: (alias, id, at) => write(store, ({ aliases }) => aliases.push({ hub: 'hub', alias, id }), at),
      find: async (alias) => (await store.aliases('hub', [alias])).get(alias),
      values: async () => (await place.sql((schema) => `SELECT sealed FROM ${schema}aliases`)).map((row) => row.sealed),
      insert: ({ name, sealed }) =>
        place.sql((schema) => `INSERT INTO ${schema}aliases VALUES (${shard}'${name}', '${sealed}', 0)`),
    }
  }

  test('an alias whose row has a changed byte, or is cut short, gives no id', async () => {
    const { add, find, set, values } = await opened()
    await add('alias', 'own')
    const [value] = await values()
    const bytes = Buffer.from(value, 'base64')
    for (const index of bytes.keys())
      for (const damaged of [bytes.map((byte, at) => (at === index ? byte ^ 1 : byte)), bytes.subarray(0, index)]) {
        await set(damaged.toString('base64'))
        expect(await find('alias')).toBeUndefined()
      }
    await set(value)
    expect(await find('alias')).toBe('own')
  })

  test("a row gives no id with another row's value, or with a legacy value", async () => {
    const { add, find, set, values } = await opened()
    await add('other', 'other id')
    const [other] = await values()
    await add('alias', ID)
    await set(other)
    expect([await find('other'), await find('alias')]).toEqual(['other id', undefined])
    await set(LEGACY.sealed)
    expect(await find('alias')).toBeUndefined()
  })

  test('a legacy row is read until the hub uses the alias again, and expires like any other', async () => {
    const { add, find, insert, values } = await opened()
    await insert(LEGACY)
    expect(await find('alias')).toBe(ID)
    await add('alias', 'newer', 86_400_000)
    expect(await find('alias')).toBe('newer')
    await add('other', 'id', 30 * 86_400_000 + 1)
    expect(await values()).not.toContain(LEGACY.sealed)
    expect(await find('alias')).toBe('newer')
  })
})
