export const STYLE = `
:root { --good: #1a7f45; --bad: #b92d22; --mixed: #8f5b00; --sent: #2f6fb5; --dim: #566170; --line: #d5dbe3 }
* { box-sizing: border-box; print-color-adjust: exact; -webkit-print-color-adjust: exact }
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 920px; margin: 20px auto; padding: 0 16px; overflow-wrap: anywhere }
a { color: #1d548f } h1 { font-size: 25px; line-height: 1.25; margin: 0 0 6px } h2 { font-size: 19px; margin: 32px 0 8px } h3 { font-size: 16px; margin: 18px 0 4px }
h2, h3, thead, .group { break-after: avoid } h3, tr, article, .flow, .answer { break-inside: avoid } p, ul { margin: 6px 0 } ul, ol { padding-left: 22px }
code { font-size: 13px } small, .dim { color: var(--dim) } .good { --tone: var(--good) } .bad { --tone: var(--bad) } .mixed { --tone: var(--mixed) }
b.bad, li.bad, .answer b { color: var(--tone) }
.verdict { border-left: 8px solid var(--tone); background: color-mix(in srgb, var(--tone) 7%, white); padding: 10px 20px 12px; margin: 10px 0 }
.verdict h2 { font-size: 21px; margin: 0 } .verdict h3 { margin: 8px 0 0 } .verdict p, .verdict ul { margin: 0 } header { line-height: 1.4 } header > p { font-size: 14px }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 16px; margin: 0 } dt { color: var(--dim) } dd { margin: 0 }
nav h2 { margin-top: 20px } nav ol { columns: 2; column-gap: 44px; padding-left: 32px; margin: 0 } nav li { min-height: 24px } summary { cursor: pointer }
th:last-child:nth-child(4) { width: 36% } .cases th:nth-child(2) { width: 20% } .cases th:nth-child(3) { width: 15% } .cases th:last-child:nth-child(4) { width: 44% }
 #record th:nth-child(3), #record th:nth-child(4) { width: 15% } #record th:nth-child(5) { width: 29% }
table { width: 100%; border-collapse: collapse; table-layout: fixed; font-size: 15px } th { font-size: 14px; color: var(--dim); font-weight: 500 }
th, td { text-align: left; vertical-align: top; padding: 5px 12px 5px 0; border-bottom: 1px solid var(--line) }
.group th { font-size: inherit; font-weight: 600; color: inherit; padding-top: 12px }
article { border: 1px solid var(--line); border-radius: 6px; padding: 4px 14px; margin: 10px 0 }
.flow { display: grid; grid-template-columns: 2fr 1fr 1.4fr; gap: 0 14px; align-items: center; padding: 4px 0; border-bottom: 1px solid var(--line); font-size: 15px }
.bar { display: flex; height: 12px } .flow i { min-width: 4px; background: var(--sent) }
.key span { display: inline-block; margin-right: 8px } .key i { display: inline-block; width: 10px; height: 10px; margin-right: 4px }
.flow .failed { background: var(--bad) } .flow .lost { background: #1c2430 } .flow .waiting { background: #a9c4e4 }
.flow .cancelled, .flow .untaken, .flow .unknown { background: var(--mixed) }
.flow .withheld { background: repeating-linear-gradient(135deg, var(--mixed) 0 2px, #fff 2px 5px) }
@media screen and (max-width: 600px) {
  body { margin: 12px auto; padding: 0 12px } h1 { font-size: 21px } .verdict { padding: 12px 14px; border-left-width: 5px }
  nav ol { columns: 1 } thead { display: none } table, tbody, tr { display: block } tr { padding: 6px 0; border-bottom: 1px solid var(--line) }
  td { display: grid; grid-template-columns: 6.5em 1fr; gap: 8px; padding: 0; border: 0 } td::before { content: attr(data-head); color: var(--dim) }
  .group th { display: block; padding-bottom: 0; border: 0 }
  .flow { grid-template-columns: 1fr 2fr } .flow > :first-child { grid-column: 1 / -1 }
}
@page { size: A4; margin: 16mm; @bottom-right { content: 'Page ' counter(page) ' of ' counter(pages); font: 11px system-ui, sans-serif } }
@media print { body { margin: 0; padding: 0; max-width: none; font-size: 14px } table, th, .flow, header > p { font-size: 12px } code { font-size: 11px } td { padding-block: 3px } nav, table:not(:has(tr:nth-child(6))) { break-inside: avoid } h2 + p { break-after: avoid } }`
