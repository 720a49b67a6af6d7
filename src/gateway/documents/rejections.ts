// The signed documents that a gateway has refused lately, for its status.
import type { Code } from '../../base/codes.js'
import type { Refusal } from '../../base/refusal.js'
import type { SignedDocument } from '../../chain/document.js'

/** Two of the sources of documents. Any other is a partner's identity. */
export const FROM_FOLDER = 'the folder'
export const FROM_URL = "the directory's URL"

const SHOWN_MS = 3 * 86_400_000

export interface Rejection {
  code: Code
  message: string
  from: string
  at: number
  /** Set once a later document has passed. It stays listed, so that replicas agree on that. */
  isOver?: boolean
  /** The two signatures that contradict each other. */
  fork?: { held: SignedDocument; shown: SignedDocument }
}

/** The latest rejection of each kind, by `keyOf`. */
export type RejectionList = Record<string, Rejection>

export class Rejections {
  all: RejectionList = {}

  recent(now: number): Pick<Rejection, 'code' | 'message'>[] {
    return Object.values(this.all)
      .filter(({ at, isOver }) => !isOver && now - at < SHOWN_MS)
      .map(({ code, message, from }) => ({ code, message: `${message} It came from ${from}.` }))
  }

  /** Returns whether the rejection is new. */
  add(
    document: SignedDocument,
    from: string,
    { code, message }: Refusal,
    now: number,
    fork: Rejection['fork'],
  ): boolean {
    const isFork = code === 'document-forked'
    // A folder is often behind the store, and a partner may be overtaken by a newer version during a swap.
    if (from === FROM_FOLDER ? !isFork : code === 'older-version' && from !== FROM_URL) return from !== FROM_FOLDER
    const key = keyOf(document, isFork)
    const known = this.all[key]
    const isSame = isFork ? known?.fork?.held.sha256 === fork?.held.sha256 : known?.message === message
    if (known && isSame && !known.isOver && now - known.at < SHOWN_MS / 3) return false
    const at = Math.max(now, (known?.at ?? 0) + 1)
    this.all = { ...this.all, [key]: { code, message, from, at, fork: isFork ? fork : undefined } }
    return true
  }

  /** A fork of a directory stays in view, because it proves that the signer cheated. */
  passed(document: SignedDocument, from: string | undefined, isNew: boolean): void {
    for (const isFork of document.type === 'cards' && isNew ? [false, true] : [false]) {
      const key = keyOf(document, isFork)
      const known = this.all[key]
      if (known && !known.isOver && (isNew || known.from === from))
        this.all = { ...this.all, [key]: { ...known, at: known.at + 1, isOver: true } }
    }
  }

  learn(stored: RejectionList): void {
    const later = Object.entries(this.all).filter(([key, { at }]) => at > (stored[key]?.at ?? 0))
    this.all = { ...stored, ...Object.fromEntries(later) }
  }

  differFrom(stored: RejectionList): boolean {
    return Object.entries(this.all).some(([key, { at }]) => at !== stored[key]?.at)
  }
}

/** A directory's name is left out, since a sender could invent any number of those. */
function keyOf({ type, id }: SignedDocument, isFork: boolean): string {
  return `${type === 'cards' ? id : ''} ${isFork ? 'fork' : 'other'}`
}
