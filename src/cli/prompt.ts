import { createInterface } from 'node:readline/promises'

/** Asks on the terminal. Anything but a yes is a no. */
export async function agrees(question: string): Promise<boolean> {
  const prompt = createInterface(process.stdin, process.stderr)
  const answer = await prompt.question(`${question} [y/N] `).finally(() => prompt.close())
  return /^y(es)?$/i.test(answer.trim())
}
