// The simulator replaces Node's clock and randomness for good, so it runs in a process of its own.
import { execFile, execSync } from 'node:child_process'
import { ROOT } from './environment.js'

/** Each test file has a build of its own, so that none replaces a build that another is starting. */
export function simulator(name) {
  const file = `build/simulator-${name}.js`
  return {
    build: () =>
      void execSync('npm run --silent build:simulator', { cwd: ROOT, env: { ...process.env, SIMULATOR_FILE: file } }),
    simulate: (...args) =>
      new Promise((resolve) =>
        execFile(process.execPath, [file, ...args], { cwd: ROOT, maxBuffer: 2 ** 26 }, (error, out, err) =>
          resolve({ code: error?.code ?? 0, output: out + err }),
        ),
      ),
  }
}
