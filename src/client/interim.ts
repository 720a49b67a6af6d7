// workerd's `fetch` takes an interim response, such as 100 Continue, for the final one. It gives the real response,
// still in HTTP/1.1's framing, as a body that ends only when the connection does. This reads that response.
import { concatBytes } from '@noble/hashes/utils.js'
import { Refusal } from '../base/refusal.js'
import type { AnswerHead } from './network.js'

/** For all the heads together, and for the framing of each chunk. */
const MAX_HEAD_BYTES = 65_536

export async function afterInterim(
  source: AsyncIterator<Uint8Array>,
  method: string,
): Promise<AnswerHead & { chunks: AsyncIterable<Uint8Array> }> {
  const wire = new Wire(source)
  let head = await readHead(wire)
  while (head.status < 200) head = await readHead(wire)
  return { ...head, chunks: readBody(wire, head, method) }
}

export function notHttp(): Refusal {
  return new Refusal('reply-invalid', "The answer is not valid HTTP/1.1. Check the URL, or tell its server's operator.")
}

export function headersTooLarge(): Refusal {
  return new Refusal('reply-too-large', "The answer's headers are over 64 KiB. Tell its server's operator.")
}

async function readHead(wire: Wire): Promise<AnswerHead> {
  const status = /^HTTP\/1\.[01] ([1-5]\d\d)( |$)/.exec(await wire.line())?.[1]
  if (!status) throw notHttp()
  const headers = new Headers()
  for (let line = await wire.line(); line; line = await wire.line()) {
    const [, name, value = ''] = /^([\w!#$%&'*+.^`|~-]+):([^\0\r]*)$/.exec(line) ?? []
    if (!name) throw notHttp()
    headers.append(name, value)
  }
  return { status: Number(status), headers }
}

async function* readBody(wire: Wire, { status, headers }: AnswerHead, method: string): AsyncGenerator<Uint8Array> {
  if (method === 'HEAD' || status === 204 || status === 304) return
  const [coding, length] = [headers.get('transfer-encoding'), headers.get('content-length')]
  if (coding === null)
    return yield* wire.bytes(length === null ? Number.POSITIVE_INFINITY : numberIn(length, /^\d+$/, 10))
  if (coding.toLowerCase() !== 'chunked') throw notHttp()
  for (;;) {
    const size = numberIn(await wire.line(), /^[0-9a-f]+(;|$)/i, 16)
    if (size === 0) return
    yield* wire.bytes(size)
    if ((await wire.line()) !== '') throw notHttp()
  }
}

function numberIn(text: string, form: RegExp, radix: number): number {
  if (!form.test(text)) throw notHttp()
  return Number.parseInt(text, radix)
}

class Wire {
  #unread: Uint8Array = new Uint8Array()
  /** The bytes that have been read as lines since the last bytes of content. */
  #framing = 0

  constructor(private readonly source: AsyncIterator<Uint8Array>) {}

  async line(): Promise<string> {
    while (!this.#unread.includes(0x0a) && this.#unread.length <= MAX_HEAD_BYTES)
      if (!(await this.#fill())) throw brokeOff()
    const line = this.#take(this.#unread.indexOf(0x0a) + 1 || this.#unread.length)
    this.#framing += line.length
    if (this.#framing > MAX_HEAD_BYTES) throw headersTooLarge()
    return new TextDecoder().decode(line).replace(/\r?\n$/, '')
  }

  /** An infinite count reads until the connection closes. */
  async *bytes(count: number): AsyncGenerator<Uint8Array> {
    this.#framing = 0
    let left = count
    while (left > 0 && (this.#unread.length > 0 || (await this.#fill()))) {
      const piece = this.#take(left)
      left -= piece.length
      yield piece
    }
    if (left > 0 && Number.isFinite(left)) throw brokeOff()
  }

  #take(most: number): Uint8Array {
    const piece = this.#unread.subarray(0, most)
    this.#unread = this.#unread.subarray(piece.length)
    return piece
  }

  async #fill(): Promise<boolean> {
    const next = await this.source.next()
    if (!next.done) this.#unread = concatBytes(this.#unread, next.value)
    return !next.done
  }
}

function brokeOff(): Error {
  return new Error('The connection closed before the end of the answer.')
}
