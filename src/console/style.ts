// Colour marks states only, and is never the only cue. All text meets WCAG AA contrast in both colour schemes.
export const STYLE = `
:root {
  color-scheme: light dark;
  --page: #f7f7f5; --card: #fff; --ink: #1c2024; --dim: #59616b; --line: #dcdee1; --edge: #7d858f;
  --link: #1456b8; --good: #17703c; --warn: #8a5300; --bad: #b3261e; --bar: #56789f; --alarm: #fff1cf;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #14171a; --card: #1c2024; --ink: #e7e9ec; --dim: #a4acb6; --line: #343a41; --edge: #77808b;
    --link: #8ab8ff; --good: #62cc8b; --warn: #eab653; --bad: #ff958c; --bar: #7497bf; --alarm: #3b2e0e;
  }
}
* { box-sizing: border-box }
[hidden] { display: none !important }
html { scroll-padding: 6rem 0 }
body {
  max-width: 76rem; margin: 0 auto; padding: 0 1.5rem 7rem; background: var(--page); color: var(--ink);
  font: 0.875rem/1.5 system-ui, sans-serif; font-variant-numeric: tabular-nums; overflow-wrap: break-word;
}
:is(h1, h2, h3, h4, p, li, dd, #health) { overflow-wrap: anywhere } td :is(bdi, .dim) { overflow-wrap: anywhere }
h1, h2, h3, h4, p, dl, dd, ol, ul { margin: 0 }
h1, h2 { font-size: 1rem } h3, h4 { font-size: 1em } h4 { margin-top: 0.75rem } h4::first-letter { text-transform: uppercase }
h2 { margin: 1.75rem 0 0.5rem } .card > h2 { margin: 0 }
b, h1, h2, h3, h4 { font-weight: 600 }
a { color: var(--link) }
code, .name, .unseen { font-family: ui-monospace, monospace; font-size: 0.93em }
.name { white-space: pre-wrap; overflow-wrap: anywhere }
time, .code { white-space: nowrap }
:focus-visible { outline: 2px solid var(--link); outline-offset: 2px } #view:focus { outline: none }

input, button {
  min-height: 2.125rem; padding: 0.25rem 0.75rem; border: 1px solid var(--edge); border-radius: 6px;
  background: var(--card); color: inherit; font: inherit;
}
input { flex: 1; min-width: 0 } ::placeholder { color: var(--dim) }
button { cursor: pointer; white-space: nowrap } button:hover { border-color: var(--ink) }
button.primary, button.danger { border-color: transparent; background: var(--link); color: var(--card) }
button.danger { background: var(--bad) }
td button { min-height: 1.625rem; padding: 0 0.5rem }

header, #tools, #search, .row { display: flex; flex-wrap: wrap; gap: 0.5rem; align-items: center }
header { justify-content: space-between; min-height: 3.75rem; padding: 0.75rem 0; border-bottom: 1px solid var(--line) }
h1 { min-width: 0 } h1 a { margin-right: 0.5rem; color: inherit; text-decoration: none } #gateway { font-weight: 400 }
#who { margin-left: auto; min-width: 0; overflow-wrap: anywhere } #who .tag { margin: 0 0.5rem 0 0.25rem }
#tools { flex: 0 1 27rem; min-width: 0 } #search { flex: 1 } #message { width: 6rem }
#summary { display: flex; flex-wrap: wrap; gap: 0.25rem 1.5rem; align-items: baseline; justify-content: space-between; margin: 1.25rem 0 }
#health { flex: 1 1 30rem; min-width: 0; font-size: 1.125rem } #health .mark { white-space: normal }

.dim, dt, th, td.nothing, .tile h3 { color: var(--dim) }
.good { --tone: var(--good) } .warn { --tone: var(--warn) } .bad { --tone: var(--bad) } .idle { --tone: var(--dim) }
p.bad, .mark { color: var(--tone) } .mark { white-space: nowrap }
.mark::before { content: ''; display: inline-block; width: 0.6em; height: 0.6em; margin-right: 0.45em; border-radius: 50%; background: currentColor }
.mark.idle::before { border: 1.5px solid; background: none; box-sizing: border-box } .mark.bad::before { border-radius: 0 }
.mark.warn::before { border-radius: 0; clip-path: polygon(50% 0, 100% 100%, 0 100%) }
.unseen, .tag { margin: 0 1px; padding: 0 0.25em; border: 1px solid var(--edge); border-radius: 4px; white-space: nowrap }
.unshown { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%); white-space: nowrap; user-select: none }

.card { padding: 0.75rem 1rem; border: 1px solid var(--line); border-radius: 8px; background: var(--card); color: inherit }
.card.warn, .card.bad { border-left: 4px solid var(--tone) }
article.card, .card.warn { margin-bottom: 0.5rem }
:is(.card, .cause) > :is(.row, .dim), .cause + .cause { margin-top: 0.75rem }
.cause + .cause { padding-top: 0.75rem; border-top: 1px solid var(--line) }
dl { margin-top: 0.375rem } dl > div { display: grid; grid-template-columns: 6.5rem minmax(0, 1fr) }
#sign-in { max-width: 32rem; margin: 12vh auto 0; padding: 1.5rem } #sign-in > p { margin: 0.75rem 0 0 }
#sign-in label { display: block; margin-top: 1rem; font-weight: 600 } #sign-in .row { margin-top: 0.25rem }
dialog.card { width: 32rem; padding: 1.5rem; overflow-wrap: anywhere } dialog p { margin: 0.5rem 0 1rem }
dialog .row { justify-content: flex-end } ::backdrop { background: #0008 }

.figures { display: grid; grid-template-columns: 2fr 1fr; gap: 0 1.5rem } .figures > section { display: flex; flex-direction: column }
.tiles { flex: 1; display: grid; grid-auto-flow: column; grid-auto-columns: minmax(0, 1fr); gap: 0.5rem }
.figures > :last-child .tiles { grid-template-columns: minmax(0, 2fr) minmax(0, 3fr) }
.tile { padding: 0.75rem } .tile h3 { font-weight: 400 } .card.tile > .dim { margin-top: 0.375rem; font-size: 0.8125rem }
.figure { font-size: 1.375rem; font-weight: 600 }
svg { display: block; width: 100%; height: 2rem; fill: var(--bar) } svg.meter { height: 0.5rem; margin-top: 0.375rem; border-radius: 4px }
rect.empty { fill: var(--line) } rect.refused, rect.withheld { fill: var(--warn) } rect.expired { fill: var(--bad) }

table { width: 100%; border-collapse: collapse } table + .row { margin-top: 0.75rem; column-gap: 1rem }
th, td { position: relative; padding: 0.375rem 1rem 0.375rem 0; border-bottom: 1px solid var(--line); text-align: left; vertical-align: baseline }
th { font-weight: 400; white-space: nowrap } :is(th, td):last-child { padding-right: 0 } .number { text-align: right }
td:has(> .name) { min-width: 9rem; max-width: 22rem } td .row { flex-wrap: nowrap; align-items: baseline; justify-content: flex-end }
td a { display: inline-block; min-height: 1.5rem }
.filters { margin-bottom: 0.25rem; gap: 0.25rem } .filters a { padding: 0.125rem 0.625rem; border: 1px solid transparent; border-radius: 6px; min-height: 1.5rem }
.filters [aria-current='true'] { border-color: var(--edge); background: var(--card); color: inherit; text-decoration: none }
.card table { margin-top: 0.375rem } .card tr:last-child, .card tr:last-child td { border-bottom: 0 }
[data-pauses='now'] > h2::after { content: ' · paused while you use the list'; color: var(--dim); font-weight: 400 }

.steps { margin-top: 0.75rem; padding: 0; list-style: none }
.steps > li { display: grid; grid-template-columns: 12.5rem 6.5rem minmax(0, 1fr); padding: 0.5rem 0; border-top: 1px solid var(--line) }
.steps .row { margin-top: 0.5rem } .stamps { padding-left: 1.5rem }

#stale { position: sticky; top: 0; z-index: 1 }
.stale #stale { margin: 1rem 0; padding: 0.75rem 1rem; border: 1px solid var(--warn); border-radius: 8px; background: var(--alarm); font-size: 1rem; font-weight: 600 }
.stale #summary { display: none }
.stale #view { --good: var(--dim); --bar: var(--edge) }
#report {
  position: fixed; inset: auto 1rem 1rem; display: flex; gap: 1rem; align-items: center; justify-content: space-between;
  max-width: 46rem; margin: 0 auto; border-color: var(--edge); box-shadow: 0 4px 24px #0003;
}
#report p { min-width: 0 } #since { display: block }
#report:has(#outcome:empty) { padding: 0; border: 0; box-shadow: none } #report:has(#outcome:empty) button { display: none }

@media (max-width: 64rem) {
  body { padding-inline: 1rem }
  .figures { display: block }
  thead { display: none } table, tbody { display: block }
  tr { display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 0.875rem; padding: 0.5rem 0; border-bottom: 1px solid var(--line) }
  td, td:has(> .name) { display: block; min-width: 0; max-width: 100%; padding: 0; border: 0 } td.nothing { display: none }
  td:first-child { width: 100% }
  td:not(:first-child, [data-head=''], :has(.mark))::before { content: attr(data-head) ' '; color: var(--dim) }
}
@media (max-width: 40rem), (pointer: coarse) {
  input, button, td button { min-height: 2.75rem; padding: 0.25rem 0.875rem }
  td a, .filters a, .row > a, [data-key='back'] a { display: inline-flex; align-items: center; min-width: 2.75rem; min-height: 2.75rem }
}
@media (max-width: 40rem) {
  #who { width: 100% } #tools { flex-grow: 1 } input { font-size: 1rem }
  .tiles { grid-auto-flow: row; grid-template-columns: repeat(2, minmax(0, 1fr)) }
  dl > div { display: block; margin-top: 0.25rem }
  .steps > li { display: block } .steps > li > .dim { display: block } .steps > li > div { display: inline }
  .code { white-space: normal }
}`
