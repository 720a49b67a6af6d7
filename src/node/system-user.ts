import { userInfo } from 'node:os'
import { MAX_NAME_LENGTH, type Operator } from '../evidence/operator.js'

/** Who runs this process. No gateway checks that, so the ledger records the name as unauthenticated. */
export function systemUser(): Operator {
  const { SUDO_USER } = process.env
  const name = SUDO_USER ? `${SUDO_USER} as ${accountName()}` : accountName()
  return { name: name.slice(0, MAX_NAME_LENGTH), via: 'unauthenticated' }
}

function accountName(): string {
  try {
    return userInfo().username
  } catch {
    // A container often runs under a number that has no account.
    return `uid ${process.getuid?.()}`
  }
}
