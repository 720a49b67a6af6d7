// The tiles for the last hour's traffic, the calls in flight and the free space in the store.
import { html } from 'hono/html'
import { sum } from '../base/collections.js'
import { number } from '../base/text.js'
import type { Status } from '../gateway/operations/status.js'
import { type Html, section, size, span } from './html.js'
import { roomIn } from './trouble.js'

const SERIES = {
  accepted: 'Accepted',
  delivered: 'Delivered',
  refused: 'Refused',
  withheld: 'Withheld',
  expired: 'Expired',
}
const BAR = { step: 10, width: 8, height: 32 }

export function figures(status: Status): Html {
  const hour = Object.entries(SERIES).map(([series, title]) => chart(status, series as keyof typeof SERIES, title))
  return html`<div class="figures" data-key="figures">${section('Last hour', html`<div class="tiles">${hour}</div>`)}
${section('Now', html`<div class="tiles">${calls(status)}${store(status)}</div>`)}</div>`
}

/** Each chart has its own scale, because a few refusals would be invisible beside the accepted envelopes. */
function chart({ traffic }: Status, series: keyof typeof SERIES, title: string): Html {
  const counts = traffic.map((slot) => slot[series])
  const peak = Math.max(...counts, 0)
  const bars = traffic.map(({ from, [series]: count }, index) => {
    const height = count === 0 ? 1 : Math.max(Math.round((count / peak) * BAR.height), 3)
    return html`<rect class="${count === 0 ? 'empty' : series}" x="${index * BAR.step}" y="${BAR.height - height}" width="${BAR.width}" height="${height}"><title>From ${from.slice(11, 16)} UTC: ${number(count)}</title></rect>`
  })
  const picture = html`<svg viewBox="0 0 ${traffic.length * BAR.step - 2} ${BAR.height}" preserveAspectRatio="none" role="img" aria-label="${title} in each five minutes, oldest first: ${counts.join(', ')}">${bars}</svg>`
  return tile(title, number(sum(counts)), picture, peak > 0 ? `peak ${number(peak)} in 5\u00a0min` : 'none')
}

function calls({ peers }: Status): Html {
  return tile('Calls in flight', number(sum(peers.map((peer) => peer.calls_in_flight))), '', 'awaiting a reply')
}

function store(status: Status): Html {
  const { store_bytes: used, store_limit_bytes: limit, store_seconds_left: left } = status
  const room = roomIn(status)
  const bound = room < limit - used ? 'the disk is the limit' : `limit ${size(limit)}`
  const share = ((100 * used) / Math.max(used + room, 1)).toFixed(1)
  const meter = html`<svg class="meter" viewBox="0 0 100 1" preserveAspectRatio="none" role="img" aria-label="${share}% used"><rect class="empty" width="100" height="1"/><rect width="${share}" height="1"/></svg>`
  const forecast = left !== undefined && html`<br>full in ${span(left * 1000)} at this rate`
  return tile('Room in the store', size(room), meter, html`${size(used)} used, ${bound}${forecast}`)
}

function tile(title: string, figure: string, picture: unknown, note: unknown): Html {
  return html`<div class="card tile"><h3>${title}</h3><p class="figure">${figure}</p>${picture}<p class="dim">${note}</p></div>`
}
