import { createInterface } from 'node:readline'

/** Asks on the terminal. Anything but a yes is a no, and so are Ctrl-C, Ctrl-D and having no terminal. */
export async function agrees(question: string): Promise<boolean> {
  if (!process.stdin.isTTY) return false
  const prompt = createInterface(process.stdin, process.stderr)
  return new Promise((resolve) => {
    let answer: string | undefined
    prompt.once('close', () => {
      if (answer === undefined) process.stderr.write('\n')
      resolve(/^y(es)?$/i.test(answer?.trim() ?? ''))
    })
    prompt.question(`${question} [y/N] `, (typed) => {
      answer = typed
      prompt.close()
    })
  })
}
