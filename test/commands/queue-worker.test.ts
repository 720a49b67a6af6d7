import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { bin, eventually, jsonLines, launch, printed, stampgate } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { tokenOf } from '../support/parties.js'
import { numbered, numbersIn } from '../support/scenario.js'

const SUBSCRIBE = ['subscribe', '--token', tokenOf('acme.reader'), '--queue', 'billing']
const UNTIL_GO = 'echo started; until [ -e go ]; do sleep 0.05; done'

/** Starts a worker in a process group of its own, so that `pressCtrlC` can signal the group as a terminal does. */
function start({ folder: { dir } }, ...flags) {
  const args = [bin('stampgate'), '--dir', dir, ...SUBSCRIBE, ...flags]
  const run = launch(process.execPath, args, { cwd: dir, detached: true })
  return Object.assign(run, { pressCtrlC: () => process.kill(-run.child.pid, 'SIGINT') })
}

test('without --exec it prints and acknowledges, and --count leases no more than it prints', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(9))
  const run = (...flags) => stampgate(gateway.folder.dir, ...SUBSCRIBE, ...flags)
  expect(await run('--count', 6, '--payload')).toMatchObject({ code: 0, stdout: '0\n1\n2\n3\n4\n5\n' })
  const lines = jsonLines((await run('--until-live')).stdout)
  expect(numbersIn(lines.map(({ envelope }) => envelope))).toEqual([6, 7, 8])
  expect(lines.map(({ attempt }) => attempt)).toEqual([1, 1, 1])
  expect(await gateway.peer('acme.reader')).toMatchObject({ delivered: 9 })
  expect(await run('--max-attempts', 9)).toMatchObject({ code: 1, stderr: expect.stringContaining('queue-conflict') })
})

test('a failing command is retried and then parked, while the rest flow on', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(3))
  const command = 'n=$(cat); echo $n/$STAMPGATE_ATTEMPT; [ $n != 0 ]'
  const run = start(gateway, '--max-attempts', '2', '--payload', '--exec', command)
  await gateway.expectPeer('acme.reader', { delivered: 2, queues: [{ parked_by_code: { 'attempts-exhausted': 1 } }] })
  run.pressCtrlC()
  expect([await run.exited, run.stdout.trim().split('\n').sort()]).toEqual([0, ['0/1', '0/2', '1/1', '2/1']])
  expect(run.stderr).toMatch(/^Attempt 1 .* exited with 1\.\nAttempt 2 /)
})

test('--until-live fails if it leaves an envelope whose command has failed', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(3))
  const command = 'n=$(cat); [ $n != 0 ] && echo $n'
  expect(
    await stampgate(gateway.folder.dir, ...SUBSCRIBE, '--until-live', '--payload', '--exec', command),
  ).toMatchObject({
    code: 1,
    stdout: '1\n2\n',
    stderr: expect.stringMatching(/1 command failed.*command-failed/),
  })
})

test('Ctrl-C lets the running commands finish, and starts no other', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(3))
  const run = start(gateway, '--concurrency', '2', '--exec', UNTIL_GO)
  await printed(run, (text) => text === 'started\nstarted\n')
  run.pressCtrlC()
  await eventually(() => expect(run.stderr).toContain('Waiting for 2 commands'))
  writeFileSync(join(gateway.folder.dir, 'go'), '')
  expect(await run.exited).toBe(0)
  expect(await gateway.peer('acme.reader')).toMatchObject({ delivered: 2, queues: [{ depth: 1, leases: 0 }] })
})

test('a second Ctrl-C ends the commands, and acknowledges nothing', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(1))
  const run = start(gateway, '--exec', 'echo started; sleep 100')
  await printed(run, (text) => text === 'started\n')
  run.pressCtrlC()
  await eventually(() => expect(run.stderr).toContain('Waiting for 1 command'))
  run.pressCtrlC()
  expect([await run.exited, run.stderr]).toEqual([1, expect.stringContaining('Stopped 1 command')])
  expect(await gateway.peer('acme.reader')).toMatchObject({ delivered: 0, queues: [{ depth: 1 }] })
})
