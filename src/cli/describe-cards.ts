import { type Card, cardKeyId } from '../chain/cards.js'
import { isRoot } from '../chain/roots.js'
import { isPostQuantum } from '../envelope/age.js'

export function describeCards(cards: Card[]): string[] {
  return cards.flatMap(({ id, keys, vouches_for }) => [
    `  ${id}${vouches_for ? `, which may sign for ${vouches_for.join(', ')}` : ''}`,
    ...keys.map((key) => {
      if (isRoot(key)) return `    root ${cardKeyId(key)}${key.revoked_at ? `, revoked ${key.revoked_at}` : ''}`
      const life = key.revoked_at
        ? `revoked ${key.revoked_at}`
        : `from ${key.not_before}${key.not_after ? ` until ${key.not_after}` : ''}`
      return `    key ${cardKeyId(key)} in ${key.location}, ${life}${key.age_recipient ? `, with ${describeAgeKey(key.age_recipient)}` : ''}`
    }),
  ])
}

function describeAgeKey(recipient: string): string {
  return isPostQuantum(recipient)
    ? `post-quantum age key ${recipient.slice(0, 24)}…${recipient.slice(-12)}`
    : `age key ${recipient}`
}
