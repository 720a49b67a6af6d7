// The console's one page. It holds no data: its script fetches each view with a token.
import { html, raw } from 'hono/html'
import { runConsole } from './browser/main.js'
import { patch } from './browser/patch.js'
import { flawIn } from './browser/token.js'
import type { Html } from './html.js'
import { STYLE } from './style.js'

/** The script is built from the source text of its functions, so a bundler needs no extra file or setting for it. */
const SCRIPT = `(${runConsole})({ patch: ${patch}, flawIn: ${flawIn} })`

export function policyFor(nonce: string): string {
  return [
    "default-src 'none'",
    `script-src 'nonce-${nonce}'`,
    `style-src 'nonce-${nonce}'`,
    "connect-src 'self'",
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
  ].join('; ')
}

/** With `hasLogin`, a proxy in front may have signed the user in already. */
export function page(nonce: string, hasLogin: boolean): Html {
  return html`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Stampgate console</title>
<link rel="icon" href="data:,">
<style nonce="${nonce}">${raw(STYLE)}</style>
<header>
  <h1><a href="#">Stampgate</a> <span id="gateway"></span></h1>
  <p id="who" class="dim"></p>
  <div id="tools" hidden>
    <form id="search" role="search">
      <input id="message" type="search" required placeholder="Message id" aria-label="Message id or digest"
        autocomplete="off" autocapitalize="none" spellcheck="false">
      <button>Trace</button>
    </form>
    <button id="sign-out">Sign out</button>
  </div>
</header>
<main>
  <noscript><p>The console needs JavaScript. <code>stampgate status</code> shows much the same.</p></noscript>
  <form id="sign-in" class="card" data-login="${String(hasLogin)}" hidden>
    <h2>Sign in</h2>
    <p id="token-help">Paste your own token from <code>stampgate operator add</code>${hasLogin && ', or a JWT from your login'}.
      The gateway's folder has two shared ones: <code>secrets/admin.token</code>, or
      <code>secrets/readonly.token</code> to watch only. This tab keeps the token until you sign out or close it.</p>
    <label for="token">Token</label>
    <div class="row">
      <input id="token" type="password" autocomplete="off" aria-describedby="token-help token-error">
      <button class="primary">Sign in</button>
    </div>
    <p id="token-error" class="bad" role="alert"></p>
  </form>
  <div id="signed-in" hidden>
    <p id="stale"><span id="warning" role="alert"></span><span id="age"></span></p>
    <div id="summary"><div id="health" role="status"></div><p id="as-of" class="dim"></p></div>
    <div id="view" tabindex="-1"></div>
    <div id="report" class="card">
      <p role="status"><b id="outcome"></b> <span id="since"></span></p>
      <button id="dismiss">Dismiss</button>
    </div>
  </div>
  <dialog id="confirm" class="card" aria-labelledby="question" aria-describedby="consequence">
    <h2 id="question"></h2>
    <p id="consequence"></p>
    <form method="dialog" class="row">
      <button autofocus>Cancel</button>
      <button id="verb" value="yes" class="danger"></button>
    </form>
  </dialog>
</main>
<script nonce="${nonce}">${raw(SCRIPT)}</script>
</html>`
}
