// What a gateway's operator may take from the federation's directory.
import { Refusal } from '../base/refusal.js'
import { didYouMean } from '../base/suggestion.js'
import type { Card } from '../chain/cards.js'
import { directoryIn, expiryOf, type Member } from '../chain/directory.js'
import { rootId, type SignedDocument } from '../chain/document.js'
import { isRoot } from '../chain/roots.js'
import { memberRemoved } from '../terms/terms.js'
import type { Setup } from './setup.js'

/** The member to add as a peer. Throws unless the directory alone is enough to trust it. */
export function memberNamed({ trust }: Setup, directory: SignedDocument, typed: string): Member {
  const { members } = directoryIn(directory)
  const id = typed.trim().toLowerCase()
  const member = members.get(id)
  if (!member)
    throw new Refusal(
      'invalid-field',
      `${id} is neither a file nor a member in version ${directory.version} of ${directory.id}. ${didYouMean(id, [...members.keys()]) ?? 'Take a newer version with `stampgate join`.'}`,
    )
  const known = trust.card(id)
  const refusal = member.removed_at ? memberRemoved(id) : expiryOf(directory, Date.now())
  if (refusal) throw refusal
  if (known?.keys.some(isRoot) && !hasRoot(known, member)) throw rootChanged(member, false)
  return member
}

/** Whether the directory lists the owner of this card as a member. */
export function isListed(directory: SignedDocument, card: Card | undefined): boolean {
  const member = card && directoryIn(directory).members.get(card.id)
  return member !== undefined && !member.removed_at && hasRoot(card, member)
}

export function hasRoot(card: Card | undefined, { root }: Member): boolean {
  return card?.keys.some((key) => isRoot(key) && key.public_key === root) ?? false
}

export function rootChanged({ id, root }: Member, isOurs: boolean): Refusal {
  return new Refusal(
    'root-changed',
    isOurs
      ? `The directory gives ${id} the root ${rootId(root)}, which is not ours, so another party could pose as this gateway. Tell the directory's signer.`
      : `The directory gives ${id} the root ${rootId(root)}, but its known root has not signed that change, so the gateway ignores it. If it is right, get its card file and compare the fingerprint.`,
  )
}
