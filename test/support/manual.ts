// Follows pages of the manual as a reader would, and compares what each command prints with what the page shows.
import { readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { expect } from 'vitest'
import { bin, eventually, execute, freePort, launch, ROOT, scratch } from './environment.js'

/** A page, or its part from one heading up to another. */
export function page(file, from = '', until = undefined) {
  const text = readFileSync(join(ROOT, file), 'utf8')
  for (const heading of [from, until ?? '']) expect(text).toContain(heading)
  return text.slice(text.indexOf(from), until && text.indexOf(until))
}

/** The part of onboarding that the other guides start from. */
export const onboarding = () => page('docs/onboarding.md', '', '## Between two machines')

/** Each command, with the output that is shown for it. Only a `console` block shows any. */
function stepsIn(text) {
  return [...text.replaceAll('\\\n', '').matchAll(/^```(sh|console)\n(.*?)^```/gms)].flatMap(([, kind, block]) =>
    block
      .split(kind === 'sh' ? '\n' : /^\$ /m)
      .filter(Boolean)
      .map((step) => step.split(/\n(.*)/s)),
  )
}

const DIFFERS_EACH_TIME = [
  /\d{4}-\d\d-\d\d[T ][\d:.]+Z?/g,
  /\b[0-9a-f]{12}(?=…)|\b[0-9a-f]{8}[0-9a-f-]{8,}\b|(\b[0-9a-f]{4}\b ?){8}/g,
  / \(full in .*? at this rate\)/g,
  /[\d.]+ (ms|s|MB|records|entries|ledger entries)\b/g,
  /127\.0\.0\.1:\d+/g,
]

const steady = (text) => DIFFERS_EACH_TIME.reduce((rest, each) => rest.replace(each, ''), text).replace(/ +/g, ' ')

/** The lines that are shown must be printed whole and in order. An ellipsis stands for anything. */
function patternOf(shown) {
  const lines = steady(shown.trimEnd()).split('\n')
  const literal = (line) => line.replace(/[.*+?^${}()|[\]\\]/g, '\\$&').replace(/ ?… ?/g, '.*')
  return new RegExp(lines.map((line) => `^${literal(line)}$`).join('[^]*?'), 'm')
}

/** Runs the commands in `text`, on free ports. Returns how many outputs it compared. */
export async function follow(text, cwd = scratch()) {
  const [commands, ports] = [scratch(), {}]
  for (const name of ['stampgate', 'verify-chain'])
    writeFileSync(join(commands, name), `#!/bin/sh\nexec node '${bin(name)}' "$@"\n`, { mode: 0o755 })
  for (const port of [8787, 8788, 8789, 9000, 9001, 9002]) ports[port] = await freePort()
  symlinkSync(join(ROOT, 'examples'), join(cwd, 'examples'))
  const env = { PATH: commands + delimiter + process.env.PATH }
  const bash = (command) => execute('bash', ['-c', `exec 2>&1\n${command}`], { cwd, env })

  const steps = stepsIn(text)
  for (const [typed, shown] of steps) {
    const command = typed.replace(/\b(878[789]|900[012])\b/g, (port) => ports[port]).replace(/^curl/, 'curl --silent')
    const [, variable] = /^export (\w+)=/.exec(command) ?? []
    if (command.endsWith('&')) {
      const server = launch('bash', ['-c', `exec ${command.slice(0, -1)}`], { cwd, env })
      const port = ports[/900[012]/.exec(typed)?.[0]]
      await eventually(() =>
        port ? fetch(`http://127.0.0.1:${port}`) : expect(server.stdout).toContain('"listening"'),
      )
    } else if (variable) {
      env[variable] = (await bash(`${command}; printf %s "$${variable}"`)).stdout
    } else if (shown) {
      const compare = async () => expect(steady((await bash(command)).stdout), typed).toMatch(patternOf(shown))
      // These change nothing, and show what a link does in its own time.
      await (/ (status|trace)\b/.test(command) ? eventually(compare) : compare())
    } else expect(await bash(command), typed).toMatchObject({ code: 0 })
  }
  return steps.filter(([, shown]) => shown).length
}
