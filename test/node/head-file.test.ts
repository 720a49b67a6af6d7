import { execFileSync } from 'node:child_process'
import fs, { renameSync } from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import os from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { HeadFile } from '../../src/node/head-file.js'
import { scratch } from '../support/environment.js'
import { useRealTime } from '../support/time.js'

function reboot() {
  const read = fs.readFileSync
  const spies = [
    vi
      .spyOn(fs, 'readFileSync')
      .mockImplementation((file, ...more) => (/boot_id$/.test(file) ? 'new' : read(file, ...more))),
    vi.spyOn(os, 'hostname').mockReturnValue('new'),
  ]
  syncBuiltinESMExports()
  onTestFinished(() => {
    for (const spy of spies) spy.mockRestore()
    syncBuiltinESMExports()
  })
}

const shell = (script, ...args) => execFileSync('sh', ['-c', `sleep 0.05; ${script}`, ...args])

function write(path, ...shards) {
  const file = new HeadFile(path)
  for (const shard of shards) {
    shell(':')
    file.write(shard, { seq: 2 ** 50, at: Date.now(), hash: 'a'.repeat(64), version: 2 ** 50, tree: 'b'.repeat(16) })
  }
  file.close()
  return path
}

const copiesIn = (path) => [0, 1].map((shard) => new HeadFile(path).read(shard).isCopy)

test('a file that was written at different times, opened again and moved with its folder is no copy', () => {
  const [dir, moved] = [scratch(), join(scratch(), 'moved')]
  write(write(join(dir, 'head'), 0, 1), 0)
  renameSync(dir, moved)
  expect(copiesIn(join(moved, 'head'))).toEqual([false, false])
})

test.each([
  ['replaced', (path) => shell('cp -a "$0" "$0.new"; mv "$0.new" "$0"', path)],
  ['overwritten', (path) => shell('cp "$0" "$0.old"; cp "$0.old" "$0"', path)],
  ['overwritten with its old dates', (path) => shell('cp -a "$0" "$0.old"; cp -a "$0.old" "$0"', path)],
  ['found after a boot', reboot],
])('in a file that is %s, each line counts as a copy until its own shard writes it', (_, change) => {
  const path = write(join(scratch(), 'head'), 0, 1)
  change(path)
  expect(copiesIn(path)).toEqual([true, true])
  expect(copiesIn(write(path, 0))).toEqual([false, true])
  expect(copiesIn(write(path, 1))).toEqual([false, false])
})

test.each([
  ['is killed right after a write', 1, () => expect.fail('killed')],
  ['stalls before a write', 0, () => shell(':')],
  ['stalls after a write', 1, () => shell(':')],
])('a file is no copy if its process %s', (_, isAfter, interrupt) => {
  useRealTime()
  const real = fs.writeSync
  for (const nth of [1, 2]) {
    const path = write(join(scratch(), 'head'), 0, 1)
    let count = 0
    const spy = vi.spyOn(fs, 'writeSync').mockImplementation((...args) => {
      if (++count === nth && !isAfter) interrupt()
      const written = real(...args)
      if (count === nth && isAfter) interrupt()
      return written
    })
    syncBuiltinESMExports()
    write(path, 0)
    spy.mockRestore()
    syncBuiltinESMExports()
    expect(copiesIn(path)).toEqual([false, false])
  }
})
