// The ledger names who did what an operator did, and names nobody for what they did not ask.
import type { Gateway } from '../parties/gateway.js'
import { ADMIN, AUDITOR, type Request } from '../parties/operators.js'
import type { World } from '../world.js'

/** The part of a ledger entry that is judged. */
interface Entry {
  type: string
  seq: number
  to?: string
  digest?: string
  digests?: string[]
  operator?: { name: string; via: string }
}

export async function checkOperators({ history }: World, gateway: Gateway): Promise<void> {
  const { status } = await gateway.admin('POST', '/admin/redrive', { as: AUDITOR })
  if (status === 200) history.violate(3, `${gateway.id} lets its auditor redrive`)

  const last = await gateway.admin('GET', '/admin/ledger')
  if (last.status !== 200) return
  const lines = [...gateway.archives, last.body].flatMap((bytes) => bytes.toString().trimEnd().split('\n'))
  const entries = lines.map((line): Entry => JSON.parse(line))
  const { requests } = gateway.operators
  for (const entry of entries) {
    const { type, seq, operator } = entry
    const isTrue = operator
      ? type === 'restored'
        ? operator.via === 'unauthenticated'
        : requests.some((request) => isRecordOf(request, entry))
      : type !== 'discarded' && type !== 'pruned'
    if (!isTrue)
      history.violate(3, `entry ${seq} of ${gateway.id} (${type}) names ${operator?.name ?? 'nobody'} wrongly`)
  }

  if (history.hasDishonestGateway || history.losses.some((loss) => loss.gateway === gateway.id && !loss.isHarmless))
    return
  for (const request of requests.filter(({ hadEffect }) => hadEffect))
    if (!entries.some((entry) => isRecordOf(request, entry)))
      history.violate(
        3,
        `${gateway.id} has no ${request.entryType} entry that names ${request.person}, who asked for one`,
      )
}

function isRecordOf({ person, entryType, peer, digest }: Request, entry: Entry): boolean {
  const { type, to, operator } = entry
  const digests = entry.digests ?? [entry.digest]
  return (
    type === entryType &&
    operator?.name === person &&
    operator.via === (person === ADMIN ? 'admin-token' : 'token') &&
    (peer ?? to) === to &&
    (!digest || digests.length === 0 || digests.includes(digest))
  )
}
