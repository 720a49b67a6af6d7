// What verify-chain prints of witnessing, as text and as JSON.
import type { CheckpointShown } from '../audit/finding.js'
import { timeInWords } from '../audit/period.js'
import type { Witnessed } from '../audit/witnessed.js'
import { isoTime } from '../base/time.js'

export function checkpointLines({
  gateway,
  shard,
  through,
  entry,
  isKeyRevoked,
  cosignings,
}: CheckpointShown): string[] {
  const ledger = `the ledger of ${gateway}${shard > 0 ? `, shard ${shard}` : ''}`
  const cosigners = cosignings.map(({ by, at, isVouched }) =>
    isVouched
      ? `${by} cosigned that on ${timeInWords(at)}.`
      : `${by} cosigned that, but does not count: it is of the same organisation, or its key is revoked or was not in use.`,
  )
  return [
    entry === undefined
      ? `A checkpoint of ${ledger}, through entry ${through}.`
      : `It is entry ${entry} of ${ledger}, covered by a checkpoint through entry ${through}.`,
    ...(isKeyRevoked ? ['The key that signed the checkpoint has been revoked.'] : []),
    ...(cosigners.length > 0 ? cosigners : ['Nobody whose card or --witness key you gave has cosigned that.']),
  ].map((line) => `    ${line}`)
}

export function checkpointAsJson({ isKeyRevoked, cosignings, ...rest }: CheckpointShown): object {
  const cosigned = cosignings.map(({ by, at, isVouched }) => ({ by, at: isoTime(at), vouched: isVouched }))
  return { ...rest, key_revoked: isKeyRevoked, cosigned }
}

export function witnessedAsJson({ witnesses, unwitnessed, ...rest }: Witnessed): object {
  return {
    ...rest,
    witnesses: witnesses.map(({ since, until, through, ...witness }) => ({
      ...witness,
      since: isoTime(since),
      until: isoTime(until),
      through: through.map((each) => ({ ...each, at: isoTime(each.at) })),
    })),
    unwitnessed: unwitnessed.map((each) => ({ ...each, since: isoTime(each.since) })),
  }
}
