// Lists the files and cards that the report used, so that a second auditor can check that they have the same input.
import { html } from 'hono/html'
import { fingerprint } from '../../chain/fingerprint.js'
import type { Key } from '../../chain/trust.js'
import { verifierKeyOf } from '../../evidence/note.js'
import { periodInWords, timeInWords } from '../period.js'
import type { Evidence } from '../read/evidence.js'
import type { Ledger } from '../reconcile/ledger.js'
import type { Ledgers } from '../reconcile/ledgers.js'
import { placeName, some, visible } from '../words.js'
import { type Section, table, titledTable } from './html.js'

const MAX_NAMES = 100

export interface InputFile {
  name: string
  sha256: string
}

/** A file of several cards, with the fingerprint that `stampgate card` gave for it. */
export interface CardFile {
  name: string
  fingerprint: string
}

export interface Sources {
  files: InputFile[]
  cardFiles: CardFile[]
  ledgers: Ledgers
  evidence: Evidence
}

export function sources({ files, cardFiles, ledgers, evidence }: Sources): Section {
  const { trust, spokenFor } = evidence
  const body = [
    table(
      ['File', 'SHA-256'],
      files.map(({ name, sha256 }) => [visible(name), html`<code>${sha256}</code>`]),
    ),
    ledgers.all.map((ledger) => html`<p>The ledger of ${ledger.gateway} ${extentOf(ledger, ledgers)}.</p>`),
    titledTable(
      'The cards that it rests on',
      ['Card', 'Keys'],
      trust.cards.map((card) => [
        html`${card.id}<br><code>${fingerprint([card])}</code>`,
        trust.keys(card.id).map((key) => html`<div><code>${key.id}</code> ${describe(key, evidence)}</div>`),
      ]),
      html`<p class="dim">A card lists a party's keys and their places. Compare each with its owner.</p>`,
    ),
    cardFiles.map(
      (file) =>
        html`<p>The cards in ${visible(file.name)} together have the fingerprint <code>${file.fingerprint}</code>.</p>`,
    ),
    evidence.witnesses.map(
      (key) => html`<p>You vouched for the witness <code>${verifierKeyOf(key.name, 'cosignature', key)}</code>.</p>`,
    ),
    titledTable(
      'Who spoke for whom',
      ['Signer', 'Signed on behalf of'],
      [...spokenFor].map(([signer, identities]) => [signer, some([...identities].sort(), ', ', MAX_NAMES)]),
    ),
  ]
  return { id: 'sources', title: 'The files that were checked', body }
}

function extentOf({ gateway, covered, isFaulty }: Ledger, { restores }: Ledgers): string {
  if (isFaulty) return 'was given, and did not pass the checks'
  const lost = restores.hasUnknownEntries(gateway) ? ', but for what a restore lost' : ''
  return covered.length > 0
    ? `is whole ${covered.map(periodInWords).join(', and ')}${lost}`
    : 'is not shown to be whole for any time'
}

function describe(key: Key, { keysUsed }: Evidence): string {
  const revoked = key.revokedAt === undefined ? '' : `, revoked on ${timeInWords(key.revokedAt)}`
  return `${placeName(key.location)}${revoked}${keysUsed.has(key) ? '' : ' (signed nothing here)'}`
}
