// The people who operate one gateway, and what each of them has asked of it.
import { sha256, tokenOf } from './keys.js'

export const ADMIN = 'admin.token'
export const AUDITOR = 'audrey'

/** The type of the ledger entry that names the sender of each of these requests. */
const ENTRY_TYPES: Record<string, string> = {
  '/admin/erase': 'erasure-asked',
  '/admin/data-subjects/erase': 'erasure-asked',
  '/admin/discard': 'discarded',
  '/admin/redrive': 'redriven',
  '/admin/ledger': 'exported',
  '/admin/prune': 'pruned',
  '/admin/clock/confirm': 'clock-confirmed',
  '/admin/queues': 'queue-deleted',
}

export interface Request {
  person: string
  entryType: string
  peer?: string
  digest?: string
  /** Whether the gateway answered that it had changed something. */
  hadEffect?: boolean
}

export class Operators {
  readonly requests: Request[] = []
  /** For each name in the settings, the person whose token it has there. */
  readonly holders = { alice: 'alice', bob: 'bob', [AUDITOR]: AUDITOR }

  constructor(private readonly gateway: string) {}

  get settings(): object {
    const entries = Object.entries(this.holders).map(([name, holder]) => [
      name,
      { role: name === AUDITOR ? 'auditor' : 'operator', token_sha256: sha256(this.tokenOf(holder)).toString('hex') },
    ])
    return Object.fromEntries(entries)
  }

  tokenOf(person: string): string {
    return tokenOf(person === ADMIN ? this.gateway : `${person} at ${this.gateway}`)
  }

  /** Notes a request that the ledger should name. Without `person`, the people take turns. */
  note(path: string, person?: string): Request | undefined {
    const { pathname, searchParams } = new URL(path, 'https://gateway')
    const entryType = ENTRY_TYPES[pathname.replace(/(?<=queues)\/.*/, '')]
    if (!entryType) return undefined
    const people = entryType === 'exported' ? [AUDITOR, ADMIN] : ['alice', 'bob', ADMIN]
    const turn = this.requests.filter((each) => each.entryType === entryType).length
    const [peer, digest] = ['peer', 'digest'].map((name) => searchParams.get(name) ?? undefined)
    const request = { person: person ?? (people[turn % people.length] as string), entryType, peer, digest }
    this.requests.push(request)
    return request
  }
}
