// A typo in a topic or a label must not select a looser policy. These rules only refuse. `labelFor` alone decides which
// label applies, so an audit judges a stored ledger by the rules under which it was written.

import homoglyphs from 'unhomoglyph'
import { invalidField, quote, type Refusal } from '../base/refusal.js'
import { escaped } from '../base/text.js'
import type { Message } from '../envelope/message.js'
import { matchesTopic } from '../envelope/topic.js'
import { loosensLabel } from '../sovereignty/policy.js'
import type { Label } from './terms.js'

/** One pattern of a label. */
interface Rule {
  pattern: string
  label: Label
  variants: string[]
}

const unhomoglyph = homoglyphs as unknown as (text: string) => string

const PARAMETER = /(classification|residency|model.?class|ttl(.?seconds)?|payload.?type)=/
const STRAY =
  /(?:^|\.)[/\\;:&#\p{Quotation_Mark}`]|[/\\;:&\p{Quotation_Mark}`](?:\.|$)|(?<=^|\.)\+(?=\.|$)|\/\/|[,?]|%[0-9a-f]{2}|(?![\u200c\u200d])\p{Cf}/iu
const MAX_CACHED_TOPICS = 4096

const indexes = new WeakMap<readonly Label[], { rules: Rule[]; resembled: Map<string, Rule[]> }>()

/** The refusal for an envelope whose topic looks like that of a label which would not allow its policy. */
export function mistypedTopic(
  labels: readonly Label[],
  { topic, policy, ttlSeconds }: Pick<Message, 'topic' | 'policy' | 'ttlSeconds'>,
): Refusal | undefined {
  const missed =
    labels.length > 0 && resembled(labels, topic).find(({ label }) => loosensLabel(policy, ttlSeconds, label))
  if (!missed) return undefined
  return invalidField(
    'meta.topic',
    `is ${shown(topic)}, which looks like ${shown(missed.pattern)} but would miss its stricter label. Correct the topic or, if it is meant, have a label added for it.`,
  )
}

/** The refusal for a topic that contains a policy parameter. The label would otherwise silently replace that policy. */
export function queryInTopic(topic: string): Refusal | undefined {
  // A longer topic is refused anyway, and decoding nested escapes takes quadratic time.
  const name = /[=%]/.test(topic) && PARAMETER.exec(unescaped(topic.slice(0, 1024)).toLowerCase())?.[0]
  if (!name) return undefined
  return invalidField(
    'meta.topic',
    `holds "${name}", which would not count as policy. In a URL, put a plain ? between the topic and its parameters.`,
  )
}

/** Throws if a label would not apply to the topics that it was evidently written for. `path` names the list. */
export function checkLabels(labels: readonly Label[], path: string): void {
  for (const [index, label] of labels.entries())
    for (const pattern of label.topics) {
      const bad = (problem: string): Refusal =>
        invalidField(`${path}.${index}.topics`, `has ${shown(pattern)}, ${problem}`)
      const stray = STRAY.exec(pattern)?.[0]
      if (stray)
        throw bad(
          `whose ${shown(stray)} would keep it from matching. Write each pattern on its own, as tokens joined by dots, with * and > as the wildcards.`,
        )
      const first = labels.find(({ topics }) => matchesTopic(topics, pattern)) as Label
      if (loosensLabel({ ...first, expires_at: 0 }, first.ttl_seconds, label))
        throw bad(
          `which never applies: the looser label for ${first.topics.join(', ')} comes first. Move this label above that one.`,
        )
    }
}

/** The patterns that `topic` does not match, but would match if a typo were corrected. */
function resembled(labels: readonly Label[], topic: string): Rule[] {
  const index = indexes.get(labels) ?? {
    rules: labels.flatMap((label) =>
      label.topics.map((pattern) => ({ pattern, label, variants: variantsOf(pattern) })),
    ),
    resembled: new Map<string, Rule[]>(),
  }
  indexes.set(labels, index)
  const known = index.resembled.get(topic)
  if (known) return known

  const variants = variantsOf(topic, true)
  const covers = (rule: Rule, texts: string[]): boolean => texts.some((text) => matchesTopic(rule.variants, text))
  const applied = index.rules.find(({ pattern }) => matchesTopic([pattern], topic))
  // A label that is at least as narrow shows that the operator meant this spelling.
  const found = index.rules.filter(
    (rule) =>
      !matchesTopic([rule.pattern], topic) && covers(rule, variants) && !(applied && covers(rule, applied.variants)),
  )
  if (index.resembled.size >= MAX_CACHED_TOPICS) index.resembled.clear()
  index.resembled.set(topic, found)
  return found
}

/** The spellings that a topic or pattern may have been meant as, each normalised to plain tokens joined by dots. */
function variantsOf(text: string, mayHaveTail = false): string[] {
  const plain = unescaped(text).replace(/[\p{M}\p{Default_Ignorable_Code_Point}]/gu, '')
  // A capital I could be meant as an i, or mistaken for an l, so try both.
  const spellings = [plain, plain.toLowerCase()].map((each) => shapeOf(shapeOf(each)))
  const heads = mayHaveTail ? spellings.flatMap((each) => each.match(/[\p{L}\p{N}][^/\\?&#;,:=]*/u) ?? []) : []
  const variants = [...spellings, ...heads].flatMap((each) => [
    joined(each.split('.')),
    joined(each.split(/[^\p{L}\p{N}*>_-]/u)),
    // Also drop all dots, so that hr_salary matches hr.salary. The leading space keeps this form apart from the others.
    ...(/[*>]/.test(each) ? [] : [` ${joined([each])}`]),
  ])
  return [...new Set(variants)]
}

function joined(tokens: string[]): string {
  return tokens
    .map((token) => (token === '*' || token === '>' ? token : token.replace(/[^\p{L}\p{N}]/gu, '')))
    .filter(Boolean)
    .join('.')
}

/** Maps letters and digits through Unicode's table of confusables, and then to lower case. */
function shapeOf(text: string): string {
  return text.replace(/[\p{L}\p{N}]+/gu, unhomoglyph).toLowerCase()
}

/** Decodes percent-escapes, however deeply nested, and decomposes wide and accented letters. */
function unescaped(text: string): string {
  const decoded = text.replace(/(%[0-9a-f]{2})+/gi, (run) => new URLSearchParams(`x=${run}`).get('x') ?? '')
  return decoded === text ? text.normalize('NFKD') : unescaped(decoded)
}

/** Quotes text with everything beyond ASCII escaped, since the mistake may be an invisible character. */
function shown(text: string): string {
  return quote(text).replace(/[^ -~…]/g, escaped)
}
