// A federation's directory says who its members are. It gives identity, and never a route or a clearance.
import * as z from 'zod'
import { Refusal } from '../base/refusal.js'
import type { Card } from './cards.js'
import { documentSchema, type SignedDocument } from './document.js'
import { organisationOf } from './identity.js'
import { rootEntry } from './roots.js'
import { exactTime, hash, identity, listOf, parseWith, place } from './schema.js'
import { organisationName } from './vouching.js'

export const MAX_MEMBERS = 10_000

const member = z.strictObject({
  id: identity,
  root: documentSchema.shape.root,
  location: place,
  url: z
    .string()
    .regex(/^[!-~]{1,512}$/, 'must be a URL of at most 512 characters.')
    .optional(),
  /** A removed member stays listed, because an audit of its past needs its root. */
  removed_at: exactTime.optional(),
})

const directory = z.strictObject({
  /** The `sha256` of the version before. */
  previous: hash.optional(),
  expires_at: exactTime,
  members: z.array(z.unknown()).max(MAX_MEMBERS),
})

export type Member = z.output<typeof member>
export type Directory = Omit<z.output<typeof directory>, 'members'> & { members: Map<string, Member> }

/** The federation that a gateway has joined, and the root key that signs its directory. */
export interface Federation {
  name: string
  root: string
}

const parsed = new WeakMap<SignedDocument, Directory>()

/** Parses the body of a directory. It does not check the signature. */
export function directoryIn(document: SignedDocument): Directory {
  const known = parsed.get(document)
  if (known) return known
  const body = parseWith(directory, document.body)
  const read = { ...body, members: readMembers(body.members) }
  parsed.set(document, read)
  return read
}

/** Throws if two members could speak for the same names, since each could then forge the other's envelopes. */
export function readMembers(values: unknown): Map<string, Member> {
  const members = new Map<string, Member>()
  const owners = new Map<string, string>()
  for (const each of parseWith(z.object({ members: listOf(member) }), { members: values }).members) {
    const organisation = organisationName(each.id)
    const rival = members.has(each.id) ? each.id : !each.removed_at && owners.get(organisation)
    if (rival)
      throw new Refusal(
        'overlap',
        `The member ${each.id} claims the names of ${rival}, which is listed already. A directory has one gateway for each organisation.`,
      )
    members.set(each.id, each)
    if (!each.removed_at) owners.set(organisation, each.id)
  }
  return members
}

/** A card that has only the member's root. The member's signed cards then supply its keys. */
export function cardOfMember({ id, root, location }: Member): Card {
  const organisation = organisationOf(id)
  return { id, keys: [rootEntry(root, location)], vouches_for: organisation ? [organisation] : undefined }
}

export function expiryOf(document: SignedDocument, now: number): Refusal | undefined {
  const { expires_at } = directoryIn(document)
  if (now < Date.parse(expires_at)) return undefined
  return new Refusal(
    'directory-expired',
    `The directory of ${document.id} expired at ${expires_at}, so no member can be added from it. Ask its signer to run \`stampgate federation sign\`.`,
  )
}

/** Warns in a version's last week, but only after half of its time here, or one with a short life would always warn. */
export function nearExpiryOf(document: SignedDocument, receivedAt: number, now: number): Refusal | undefined {
  const { expires_at } = directoryIn(document)
  const end = Date.parse(expires_at)
  if (end - now > Math.min(7 * 86_400_000, (end - receivedAt) / 2)) return undefined
  return new Refusal(
    'directory-expiring',
    `The directory of ${document.id} expires at ${expires_at}. After that, no member can be added from it. Ask its signer to run \`stampgate federation sign\`.`,
  )
}
