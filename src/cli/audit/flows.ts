// The report's picture: senders down the left, recipients down the right, and a band for each flow.
import { html } from 'hono/html'
import { iso31661 } from 'iso-3166/1.js'
import type { Summary } from './summary.js'

type Html = ReturnType<typeof html>

const MAX_FLOWS = 24
const [LEFT, RIGHT, WIDTH, LANE, GAP] = [230, 650, 880, 34, 14]

export function placeName(place: string): string {
  const regions: Record<string, string> = { EU: 'European Union', EEA: 'European Economic Area', any: 'anywhere' }
  return (
    regions[place] ??
    iso31661.find(({ alpha2 }) => alpha2 === place)?.name.replace(/ of Great Britain.*/, '') ??
    'place unknown'
  )
}

export function flowPicture({ flows }: Summary): Html {
  // What stays inside one organisation and country is drawn only if it failed, or if there is nothing else.
  const crossing = flows.entries.filter(([[from, to, kind]]) => from !== to || kind === 'failed')
  const all = crossing.length > 0 ? crossing : flows.entries
  const shown = all.toSorted((a, b) => Number(b[0][2] === 'failed') - Number(a[0][2] === 'failed')).slice(0, MAX_FLOWS)
  if (shown.length === 0) return html`<p>Nothing was passed on in this selection.</p>`
  const most = Math.max(...shown.map(([, count]) => count))
  const [senders, recipients] = [stack(shown.map(([[from]]) => from)), stack(shown.map(([[, to]]) => to))]
  const bands = shown.map(([[from, to, kind], count]) => {
    const [start, end] = [nextLane(senders, from), nextLane(recipients, to)]
    const thickness = kind === 'withheld' ? 2 : 3 + 13 * Math.sqrt(count / most)
    const words = { sent: '', withheld: ' held back', failed: ' failed the check' }[kind]
    return html`<path class="${kind}" stroke-width="${thickness.toFixed(1)}" d="M${LEFT} ${start}C420 ${start} 360 ${end} 520 ${end}H${RIGHT}"/>
<text class="${kind}" x="${RIGHT - 8}" y="${end - thickness / 2 - 3}" text-anchor="end">${count.toLocaleString('en')}${words}</text>`
  })
  const height = Math.max(...[...senders.values(), ...recipients.values()].map(({ top, size }) => top + size)) + 2
  const rest = all.length - shown.length
  return html`<svg viewBox="0 0 ${WIDTH} ${height}" role="img" aria-label="Flows between organisations and countries">
<text class="side" x="1" y="14">From</text><text class="side" x="${RIGHT}" y="14">To</text>
${bands}${boxes(senders, 1)}${boxes(recipients, RIGHT)}</svg>${rest > 0 && html`<p>${rest} smaller flows are in the tables only.</p>`}`
}

interface Box {
  top: number
  size: number
  lanes: number
  used: number
}

/** One box for each party, with a lane for each of its flows. */
function stack(parties: string[]): Map<string, Box> {
  const placed = new Map<string, Box>()
  let top = 26
  for (const party of [...new Set(parties)].sort()) {
    const lanes = parties.filter((each) => each === party).length
    const size = Math.max(lanes * LANE, 52)
    placed.set(party, { top, size, lanes, used: 0 })
    top += size + GAP
  }
  return placed
}

function nextLane(placed: Map<string, Box>, party: string): number {
  const box = placed.get(party) as Box
  return Math.round(box.top + (box.size * (box.used++ + 0.5)) / box.lanes)
}

function boxes(placed: Map<string, Box>, x: number): Html[] {
  const shorten = (text: string): string => (text.length > 27 ? `${text.slice(0, 26)}…` : text)
  return [...placed].map(([party, { top, size }]) => {
    const [name = '', place = ''] = party.split('\t')
    return html`<rect x="${x}" y="${top}" width="${LEFT - 1}" height="${size}" rx="6"/>
<text x="${x + 12}" y="${top + size / 2 - 3}" font-weight="600">${shorten(name)}</text>
<text x="${x + 12}" y="${top + size / 2 + 15}">${shorten(placeName(place))}</text>`
  })
}
