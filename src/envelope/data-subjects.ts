// A data subject is a person whom an envelope is about, written ORGANISATION:ID. Ids are content, so no refusal quotes one.

import { distance } from 'fastest-levenshtein'
import { invalidField, type Refusal } from '../base/refusal.js'
import type { Trust } from '../chain/trust.js'
import { organisationName } from '../chain/vouching.js'
import { attributeOf, withAttributes } from './attributes.js'
import type { Envelope } from './stamped/types.js'

/** The attribute that lists an envelope's data subjects, joined by commas. */
export const DATA_SUBJECT = 'data_subject'
export const DATA_SUBJECT_HEADER = 'stampgate-data-subject'

const MAX_SUBJECTS = 256
export const MAX_SUBJECT_LENGTH = 255

/** One id that needs no tidying, as most lists are. */
const TIDY = /^[a-z\d]+:[\w-]+$/

const URI = /^(urn|did|mailto|tel):|^[^:]*:\/\//

const INVISIBLE = /[\p{Cc}\p{Default_Ignorable_Code_Point}]/gu

/** The Cyrillic and Greek capitals that look like Latin ones, and those Latin ones. */
const LOOKALIKES = 'АВЕКМНОРСТХУІЈЅΑΒΕΖΗΙΚΜΝΟΡΤΥΧ'
const LATIN = 'ABEKMHOPCTXYIJSABEZHIKMNOPTYX'

/** The organisation that an identity's bare ids belong to. */
export function subjectOrganisationOf(identity: string): string {
  return organisationName(identity).replaceAll(':', '-')
}

/** The members of a list in a tidy form, without the empty ones. A bare id gets the organisation of `publisher`. */
export function subjectsIn(list: string | undefined, publisher?: string): string[] {
  if (!list) return []
  if (TIDY.test(list)) return [list]
  const subjects = list
    .normalize('NFKC')
    .replace(INVISIBLE, '')
    .split(',')
    .flatMap((member) => {
      const colon = member.indexOf(':')
      const id = member.slice(colon + 1).trim()
      const owner = member.slice(0, Math.max(colon, 0)).trim().toLowerCase() || publisher
      return id ? (owner ? `${subjectOrganisationOf(owner)}:${id}` : id.includes(':') ? `:${id}` : id) : []
    })
  return subjects.length > 1 ? [...new Set(subjects)] : subjects
}

/** Whom an envelope is about. The bare ids of a signed envelope belong to its origin's organisation. */
export function dataSubjectsOf(envelope: Envelope): string[] {
  if (!('meta' in envelope)) return []
  return subjectsIn(attributeOf(envelope, DATA_SUBJECT), envelope.signed_by?.[0]?.identity)
}

/** An unsigned envelope with `more` added to its data subjects, and all of them in their tidy form. */
export function withDataSubjects(envelope: Envelope, more: string[], publisher?: string): Envelope {
  const own = attributeOf(envelope, DATA_SUBJECT)
  const all = subjectsIn([own, ...more].join(), publisher).join()
  return !all || all === own ? envelope : withAttributes(envelope, { [DATA_SUBJECT]: all })
}

/** Checks what a publisher has typed. An empty id is refused, because the envelope could then not be found by it. */
export function readDataSubjects(given: string | string[] | undefined, path = 'dataSubject'): string[] {
  const members = [given ?? []].flat().flatMap((each) => (typeof each === 'string' ? each.split(',') : ''))
  if (members.some((member) => subjectsIn(member).length === 0))
    throw invalidField(path, 'has an empty id. Give ids such as P1001 or acme:P1001, joined by commas.')
  return members
}

export function subjectsInHeader(headers: Headers): string[] {
  const [header, path] = [headers.get(DATA_SUBJECT_HEADER), 'Stampgate-Data-Subject']
  if (header === null) return []
  let list: string | undefined
  try {
    // Accept only ASCII, because runtimes decode other header bytes differently.
    list = /^[\t -~]*$/.test(header) ? decodeURIComponent(header) : undefined
  } catch {}
  if (list !== undefined) return readDataSubjects(list, path)
  throw invalidField(path, 'must be ASCII. Percent-encode a percent sign (%25), and anything beyond ASCII.')
}

export function headerOfSubjects(subjects: string[]): string {
  return subjects.map((subject) => encodeURI(subject)).join()
}

export function tooManySubjects(subjects: string[]): Refusal | undefined {
  if (subjects.length <= MAX_SUBJECTS && subjects.every(({ length }) => length <= MAX_SUBJECT_LENGTH)) return undefined
  return invalidField(DATA_SUBJECT, `must list at most ${MAX_SUBJECTS} ids, of ${MAX_SUBJECT_LENGTH} characters each.`)
}

/**
 * Refuses an id whose organisation looks like a mistake, as in `urn:pid:7` or `acne:P1`, because nobody could erase it.
 * Other unknown organisations are allowed, since this gateway may only lack their cards.
 */
export function unerasable(subjects: string[], publisher: string, trust: Trust): Refusal | undefined {
  const looksMistyped = (subject: string): boolean => {
    const organisation = subject.slice(0, subject.indexOf(':'))
    if (organisation === subjectOrganisationOf(publisher)) return false
    const known = trust.cards.map(({ id }) => subjectOrganisationOf(id))
    if (known.includes(organisation) || trust.cards.some(({ id }) => vouchesForOrganisation(id, organisation, trust)))
      return false
    return URI.test(subject) || known.some((name) => distance(name, organisation) === 1)
  }
  if (!subjects.some(looksMistyped)) return undefined
  return invalidField(
    DATA_SUBJECT,
    `has an id of an unknown organisation, so nobody could erase that person. If the id itself contains a colon, begin it with "${subjectOrganisationOf(publisher)}:". Otherwise correct the organisation, or ask the operator to add its card.`,
  )
}

export function vouchesForOrganisation(gateway: string, organisation: string, trust: Trust): boolean {
  return [organisation, `${organisation}.`].some((name) => trust.vouches(gateway, name))
}

/**
 * The form in which gateways compare data subjects. It is the same for spellings that a person would take for one id.
 * Stores hold hashes of it, so it must never change.
 */
export function comparableSubject(subject: string): string {
  const capitals = subject.toUpperCase()
  if (/^[!-~]*$/.test(capitals)) return capitals
  return capitals
    .normalize('NFKD')
    .toUpperCase()
    .replace(INVISIBLE, '')
    .replace(/\s/gu, '')
    .replace(/\p{Dash}/gu, '-')
    .replace(/[\u0370-\u04ff]/g, (letter) => LATIN[LOOKALIKES.indexOf(letter)] ?? letter)
}
