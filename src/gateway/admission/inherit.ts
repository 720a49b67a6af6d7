// Gives a derivative the data subjects of its parent, even if its publisher has not copied them.

import { Refusal } from '../../base/refusal.js'
import { callRoleOf } from '../../envelope/call.js'
import { dataSubjectsOf } from '../../envelope/data-subjects.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import type { Inheritance } from '../erasure/subject-index.js'
import { type Context, type Inspected, inspect, type Submission } from './inspect.js'

/**
 * Replaces the derivatives in both lists by ones that have inherited. `find` looks up parents by digest, and is absent
 * if the store has no data subjects. A parent may also be earlier in the batch.
 */
export async function inherit(
  context: Context,
  submissions: Submission[],
  inspections: (Inspected | Refusal)[],
  find?: (parents: string[]) => Promise<Map<string, Inheritance>>,
): Promise<void> {
  const parents = inspections.map(parentOf)
  const wanted = new Set(parents.filter((parent) => parent !== undefined))
  if (wanted.size === 0) return
  const known = (await find?.([...wanted])) ?? new Map<string, Inheritance>()
  for (const [index, submission] of submissions.entries()) {
    const inherits = known.get(parents[index] ?? '')
    if (inherits && !submission.inherits) {
      submissions[index] = { ...submission, inherits }
      inspections[index] = inspect(context, submissions[index])
    }
    const inspected = inspections[index]
    if (inspected instanceof Refusal || !inspected?.about || !wanted.has(inspected.message.digest)) continue
    const { digest, envelope } = inspected.message
    known.set(digest, { ids: dataSubjectsOf(envelope as Envelope), hashes: inspected.about.subjects })
  }
}

/** A reply that has data subjects has copied them from its request, which saves a call several reads of the store. */
function parentOf(inspected: Inspected | Refusal): string | undefined {
  if (inspected instanceof Refusal || (inspected.about && callRoleOf(inspected.message) === 'reply')) return undefined
  return inspected.message.derivedFrom
}
