import type { Key } from '../../chain/trust.js'
import type { TreeName } from '../../evidence/checkpoint.js'
import type { Head, Opening } from '../../evidence/export.js'
import { ALL_TIME, type Period } from '../period.js'
import type { Evidence } from '../read/evidence.js'
import type { ExportCheck } from '../read/export-check.js'

/** An intact export, or the part of one that lies on one side of a restore. */
export interface Export {
  part: number
  file: string
  opening: Opening
  head: Head
  key: Key
  check: ExportCheck
  /** This member and those below describe that part, and not the whole file. */
  firstSeq: number
  lastSeq: number
  /** The hashes of the entry before the first, and of the last. */
  prev: string
  hash: string
  declared: Period
}

export function intactExports({ parts }: Evidence): Export[] {
  return parts.flatMap(({ file, export: check }, part) => {
    if (!check?.opening || !check.signed) return []
    const { opening, signed } = check
    const { first_seq: firstSeq, prev, since, until } = opening
    const { last_seq: lastSeq, hash } = signed.head
    const declared = { since: since === undefined ? ALL_TIME.since : Date.parse(since), until: Date.parse(until) }
    return { part, file, check, opening, ...signed, firstSeq, lastSeq, prev, hash, declared }
  })
}

export function isSameTree(a: TreeName, b: TreeName): boolean {
  return a.first === b.first && a.seed === b.seed
}
