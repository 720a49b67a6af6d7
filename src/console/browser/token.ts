/**
 * Describes what is wrong with a pasted token, if anything. A browser would refuse to send most of these characters in
 * a header.
 *
 * This function is sent to the browser as source text, so it can use nothing outside itself.
 */
export function flawIn(token: string): string | undefined {
  if (token === '') return 'The field is empty. Paste the token into it.'
  const characters = [...token]
  const index = characters.findIndex((each) => !/[ -~]/.test(each))
  const stray = characters[index]
  if (stray === undefined) return undefined
  const point = `U+${stray.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0')}`
  const kind = /\p{Quotation_Mark}/u.test(stray) ? 'a curly quote' : /[\p{C}\p{Z}]/u.test(stray) ? 'invisible' : stray
  return `Character ${index + 1} is ${kind} (${point}), which no token has. Copy the token from its file, and nothing else.`
}
