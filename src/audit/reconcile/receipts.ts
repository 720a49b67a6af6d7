// A receipt names the hash of its issuer's last entry, and so commits the issuer to its whole ledger up to there.
import { groupBy } from '../../base/collections.js'
import { isoTime } from '../../base/time.js'
import type { Key } from '../../chain/trust.js'
import { isBeforeRevocation } from '../../chain/witness.js'
import { type Doubt, isDoubt, type Reason, type Remark } from '../finding.js'
import { isWithin } from '../period.js'
import type { HeldReceipt } from '../read/facts.js'
import type { Context } from './context.js'
import { wasHeldInTime, witnessMissing } from './revocation.js'
import type { Run } from './run.js'

export function* checkReceipts(context: Context): Generator<Remark | Doubt> {
  const { evidence, ledgers, rewrites } = context
  for (const bucket of evidence.receipts.buckets) {
    const receipts = evidence.receipts.read(bucket).filter((each) => ledgers.isCounted(each))
    const needsLinks = receipts.some(({ issuer }) => ledgers.isGiven(issuer))
    const links = groupBy(needsLinks ? evidence.links.read(bucket) : [], ([hash]) => hash)
    for (const receipt of receipts) {
      const { issuer, issuedAt } = receipt
      const named = (links.get(receipt.head) ?? []).flatMap(([, part, seq]) => ledgers.runOf({ part, seq }) ?? [])
      const isCovered = ledgers.mustHold(issuer, issuedAt, receipt.at)
      const isCorroborated = isCovered && namesAnEntry(receipt, named, context)
      if (!named.some((run) => run.first.opening.gateway === issuer))
        ledgers.restores.noteMissingEntry(issuer, issuedAt)
      if (isCovered && !isCorroborated) {
        const problem = `On ${isoTime(issuedAt)} ${issuer} signed for a ledger head that its export does not hold: its ledger was rewritten since, or put back without a record.`
        rewrites.add(issuer, problem, { file: evidence.fileOf(receipt), line: receipt.line }, 'receipt')
        continue
      }
      const fault = unwitnessed(receipt, isCorroborated, context)
      if (fault) yield isDoubt(fault) ? fault : { position: receipt, fault }
    }
  }
}

/**
 * Whether the receipt's head is in the issuer's run for that time. An opening line's `prev` is only its signer's claim.
 * So it counts only for a receipt that accepts nothing, for which the issuer need not have written an entry.
 */
function namesAnEntry({ issuer, issuedAt, head, accepts }: HeldReceipt, named: Run[], { ledgers }: Context): boolean {
  return ledgers
    .runsOf(issuer)
    .filter(({ period, declared, isCurrent }) => isWithin(issuedAt, isCurrent ? period : declared))
    .some((run) => named.includes(run) || (!accepts && run.first.prev === head))
}

/** A receipt under a revoked key is valid if its holder had it in time, or if its issuer's ledger corroborates it. */
function unwitnessed(
  receipt: HeldReceipt,
  isCorroborated: boolean,
  { evidence, ledgers }: Context,
): Reason | Doubt | undefined {
  const key = evidence.trust.key(receipt.issuer, receipt.keyId) as Key
  if (key.revokedAt === undefined) return undefined
  if (wasHeldInTime(receipt, key, ledgers) || (isCorroborated && isBeforeRevocation(receipt.issuedAt, key)))
    return undefined
  const { issuer, issuedAt, at } = receipt
  if (isBeforeRevocation(issuedAt, key) && ledgers.isGiven(issuer) && !ledgers.mustHold(issuer, issuedAt, at))
    return witnessMissing(key, issuer)
  const message = `The receipt uses revoked key ${key.id}, and nobody else witnessed it in time. Add the export of ${receipt.issuer}.`
  return { code: 'key-revoked', message }
}
