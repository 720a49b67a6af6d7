// The parts of the report that explain it: what the evidence proves, and what its technical terms mean.
import { html } from 'hono/html'
import { plural } from '../../base/text.js'
import type { Summary } from '../summary/summary.js'
import type { Section } from './html.js'
import type { Sources } from './sources.js'

const TERMS = {
  Card: "A file with a party's public keys, and the country of each.",
  Checkpoint: 'A signed fingerprint of a ledger as it stood. A witness is another party that countersigns it.',
  Digest: 'A fingerprint of one message.',
  Envelope: 'A message, with its policy and the signatures of those who passed it on. Each signature is a stamp.',
  Hub: 'An application that sends or receives through a gateway.',
  Ledger: "A gateway's records.",
  Residency: 'The countries in which a message must stay.',
  Terms: "A gateway's settings for who may receive what.",
  Topic: 'The kind of message, as its sender names it.',
  '\\u200b': 'In an id, a code like this stands for a character that would otherwise be invisible. \\u0020 is a space.',
}

export const WORDS: Section = {
  id: 'words',
  title: 'Technical terms',
  body: html`<dl>${Object.entries(TERMS).map(([term, meaning]) => html`<dt>${term}</dt><dd>${meaning}</dd>`)}</dl>`,
}

export function limits({ ledgers, summary, evidence }: Sources & { summary: Summary }): Section {
  const { uncheckable, gateways } = evidence
  const outside = [...gateways].filter((id) => !ledgers.isGiven(id) && !summary.needs(id)).sort()
  const body = html`<p>It shows where gateways handed each envelope. Where there is no finding:</p><ul>
<li>Each hop was signed by the party named, at the place that its key is registered for, and the policy did not change on the way.</li>
<li>Each ledger is as its gateway signed it, and agrees with what its partners hold, in the period stated.</li>
<li>Each ledger agrees with every checkpoint of it that these files have and that its exports reach.</li>
<li>Each release obeyed the envelope's policy and the gateway's own terms of that day.</li>
<li>Each gateway released a call's request once, and each piece of at most one reply to it, only to the caller.</li></ul>
<h3>What it does not prove</h3><ul>
${outside.length > 0 && html`<li>Anything about ${outside.join(', ')}, which this audit does not cover.</li>`}
<li>That a machine is where it says it is. Locations are declared and agreed, not measured. A hub without a key is vouched for by its gateway.</li>
<li>What a recipient did with the content, or that nothing was sent by other means than these gateways.</li>
<li>That the policy suited the content, or that erased content has no copy elsewhere. An erasure is the gateway's own word, and is checked only for envelopes of which these files hold an admission.</li>
<li>That a gateway told the whole truth where no other party's ledger can be compared with its own.${ledgers.all.length < 2 && ' Fewer than two ledgers were given, so none was compared.'}</li>
${summary.sealed.envelopes > 0 && html`<li>That an envelope was sealed, beyond the word of every ledger that has it, unless it was given as a file. Sealing hides the payload, and not the topic or the attributes.</li>`}
<li>That a witnessed ledger is complete. A witness sees only hashes, and a gateway can send something without writing it down.</li>
<li>That each card belongs to the party that it names.</li>
${uncheckable > 0 && html`<li>That the stamps in ${plural(uncheckable, 'Myelin entry', 'Myelin entries')} are genuine. They sign the content, which no ledger keeps.</li>`}</ul>`
  return { id: 'limits', title: 'What this evidence proves', body }
}
