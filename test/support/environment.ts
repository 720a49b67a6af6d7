import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { inject, onTestFinished, TestRunner } from 'vitest'
import { runInProcess, type Surroundings } from './commands.js'
import { elapsed, isVirtual, useRealTime } from './time.js'

export const sleep = (ms, value = undefined) => new Promise((resolve) => setTimeout(resolve, ms, value))

export const ROOT = fileURLToPath(new URL('../..', import.meta.url))
const OFFLINE = {
  WRANGLER_SEND_METRICS: 'false',
  WRANGLER_SEND_ERROR_REPORTS: 'false',
  WRANGLER_HIDE_BANNER: 'true',
  CLOUDFLARE_CF_FETCH_ENABLED: 'false',
}

/** Something that tests need from outside. Without it they skip, except in CI. */
export function needed(what, found) {
  if (!found && process.env.CI) throw new Error(`${what} is missing, and CI must not skip its tests`)
  return found
}

const VECTORS = join(ROOT, '../shared/vectors')
export const hasVectors = () => needed(VECTORS, existsSync(VECTORS))
export const vectorText = (name) => readFileSync(join(VECTORS, name), 'utf8')
export const vectors = (name) => JSON.parse(vectorText(name))

export function program(name) {
  const folders = [...process.env.PATH.split(delimiter), '/usr/sbin']
  return needed(name, folders.map((folder) => join(folder, name)).find(existsSync))
}

/** The path of a program. If it is missing, the test that is running skips. */
export function requireProgram(name) {
  return program(name) ?? TestRunner.getCurrentTest().context.skip(`${name} is not installed`)
}

export function scratch() {
  const dir = mkdtempSync(join(tmpdir(), 'stampgate-test-'))
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }))
  return dir
}

/** Real time depends on the machine's load, so a wait on it gives up only when the test has clearly hung. */
const HUNG_MS = 60_000

/**
 * Retries until `check` stops throwing. On virtual time `timeout` is an exact deadline. Where asking costs, `longestPause`
 * lets it ask more rarely as time goes by.
 */
export async function eventually(check, timeout = 30_000, longestPause = 25) {
  for (const start = elapsed(); ; ) {
    try {
      return await check()
    } catch (error) {
      const waited = elapsed() - start
      if (waited > (isVirtual() ? timeout : Math.max(timeout, HUNG_MS))) throw error
      await sleep(Math.min(25 + waited / 10, longestPause))
    }
  }
}

let nextPort = 0

/** Each test worker has its own range, below the system's ephemeral ports, so a port stays free across a restart. */
export async function freePort() {
  for (;;) {
    const port = 12_000 + (Number(process.env.VITEST_POOL_ID) % 8) * 2000 + ((process.pid * 37 + nextPort++) % 2000)
    const server = createServer().listen(port, '127.0.0.1')
    if (await once(server, 'listening').catch(() => undefined))
      return new Promise((resolve) => server.close(() => resolve(port)))
  }
}

/** An HTTP server on loopback. `handle` gets the request, its body and the response. */
export async function mockServer(handle) {
  const server = createServer(async (request, response) => {
    const chunks = await request.toArray().catch(() => undefined)
    if (chunks) await handle(request, Buffer.concat(chunks), response)
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  onTestFinished(() => server.close().closeAllConnections())
  return `http://127.0.0.1:${server.address().port}`
}

/** Starts a process, and ends it when the test does. */
export function launch(file, args, options = {}) {
  useRealTime()
  const child = spawn(file, args, { ...options, env: { ...process.env, ...OFFLINE, ...options.env } })
  const run = { child, stdout: '', stderr: '', exited: once(child, 'close').then(([code]) => code) }
  for (const stream of ['stdout', 'stderr'])
    child[stream].setEncoding('utf8').on('data', (text) => (run[stream] += text))
  child.stdin.on('error', () => undefined)
  if (!options.isTypedTo) child.stdin.end(options.input)
  onTestFinished(async () => {
    child.kill(options.endWith ?? 'SIGKILL')
    await run.exited
  })
  return run
}

/** Resolves as soon as `holds` is true of what a process has printed, or it has ended. */
export function printed(run, holds) {
  return new Promise((resolve) => {
    const check = () => holds(run.stdout) && resolve()
    run.child.stdout.on('data', check)
    run.exited.then(() => resolve())
    check()
  })
}

export async function execute(file, args, options) {
  const run = launch(file, args, options)
  return { code: await run.exited, stdout: run.stdout, stderr: run.stderr }
}

/** A command as it is shipped, and the same code bundled for a quick start. */
export const shippedBin = (name) => join(ROOT, `dist/cli/${name}.js`)
export const bin = (name) => join(inject('bundles'), `${name}.js`)

/** These handle the signals of their process, or share its output with a child. */
const NEED_A_PROCESS = ['demo', 'serve', 'worker', '--exec']

export async function stampgateWith(around: Surroundings, dir, ...args) {
  const line = ['--dir', dir, ...args].map(String)
  // With PostgreSQL, only a real process shows that a command leaves no connection open to keep it alive.
  if (inject('store') === 'postgres' || args.some((arg) => NEED_A_PROCESS.includes(arg)))
    return execute(process.execPath, [bin('stampgate'), ...line], around)
  const { createProgram } = await import('../../src/cli/program.js')
  return runInProcess(createProgram(), 1, line, around)
}

export async function verifyChainWith(around: Surroundings, ...args) {
  const { createVerifyProgram } = await import('../../src/cli/verify-program.js')
  return runInProcess(createVerifyProgram(), 2, args.map(String), around)
}

export const stampgate = (dir, ...args) => stampgateWith({}, dir, ...args)
export const verifyChain = (...args) => verifyChainWith({}, ...args)
export const jsonLines = (text) =>
  text
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line))
export const range = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index)

/** The same numbers in [0, 1) for the same seed. */
export function seeded(seed) {
  let state = seed
  return () => {
    state = (state * 48_271) % 2_147_483_647
    return state / 2_147_483_647
  }
}

/** Seeded choices: a whole number under a limit, one of a list, and about a share of a list. */
export function dice(seed) {
  // Small seeds would all begin with a number near 0.
  const random = seeded(((seed * 2_654_435_761) % 2_147_483_646) + 1)
  const below = (limit) => Math.floor(random() * limit)
  return {
    below,
    pick: (list) => list[below(list.length)],
    some: (list, share) => list.filter(() => random() < share),
  }
}
