import type { patch } from './patch.js'
import type { flawIn } from './token.js'

interface Helpers {
  patch: typeof patch
  flawIn: typeof flawIn
}

/**
 * The console's script. It signs in, refreshes the view that the URL names, and handles the buttons. The gateway
 * renders the views. This function is sent to the browser as source text, so it can use nothing but its arguments.
 */
export function runConsole({ patch, flawIn }: Helpers): void {
  const MS = { betweenRefreshes: 2000, untilStale: 7000, untilGivenUp: 20_000, untilErrorGoes: 10_000 }
  const KEPT_AS = `stampgate token ${location.pathname}`

  const part = <Kind extends HTMLElement>(id: string): Kind => document.getElementById(id) as Kind
  const say = (id: string, words: string): void => {
    if (part(id).textContent !== words) part(id).textContent = words
  }

  /** It is empty where a proxy adds the credential, and undefined while nobody is signed in. */
  let token: string | undefined
  let refreshing = new AbortController()
  /** When the last successful refresh began, by the browser's clock. `failure` says why a later one failed. */
  let freshAt = Date.now()
  let failure = ''
  /** The peer that was last acted on, and its count of deliveries before that. */
  let following: Record<string, string> = {}
  /** Set while the note reports an error: since when the gateway has answered every refresh. */
  let errorPassedAt: number | undefined
  let isPressed = false
  let isActing = false

  /** A browser may block storage. The token then lasts only until the page is reloaded. */
  function withStorage<T>(use: (storage: Storage) => T): T | undefined {
    try {
      return use(sessionStorage)
    } catch {
      return undefined
    }
  }

  /** Resolves to the answer's text, or to what went wrong. `status` is absent if no answer came. */
  async function ask(
    path: string,
    method: 'GET' | 'POST',
    ...ends: AbortSignal[]
  ): Promise<{ text: string; status?: number }> {
    try {
      const signal = AbortSignal.any([...ends, AbortSignal.timeout(MS.untilGivenUp)])
      const sent = { 'x-requested-with': 'stampgate', ...(token && { authorization: `Bearer ${token}` }) }
      const response = await fetch(`console/${path}`, { method, signal, headers: sent, redirect: 'manual' })
      if (response.type === 'opaqueredirect')
        return { text: 'A proxy in front of the gateway wants you to sign in. Reload the page.' }
      const { status, ok, headers } = response
      if (headers.get('content-type') === 'application/problem+json')
        return { status, text: ((await response.json()) as { detail: string }).detail }
      // A proxy's own page, such as a login form, must not be mistaken for the gateway's response.
      const text = await response.text()
      if (ok && text.startsWith(method === 'POST' ? '{"outcome"' : '<div id="gateway">')) return { status, text }
      return { text: `Something in front of the gateway answered in its place, with the status ${status}.` }
    } catch {
      return { text: 'The gateway does not answer.' }
    }
  }

  async function refresh(): Promise<void> {
    refreshing.abort()
    if (token === undefined || document.hidden) return
    refreshing = new AbortController()
    const { signal } = refreshing
    const askedAt = Date.now()
    const [, view = 'overview', search] = /^#(parked|traces|decisions)\?(.*)/.exec(location.hash) ?? []
    const query = new URLSearchParams([...new URLSearchParams(search), ...Object.entries(following)])
    const { status, text } = await ask(`${view}?${query}`, 'GET', signal)
    // Delay the update while the pointer is down, so that the button under it does not move before the click.
    for (let turns = 0; isPressed && turns < 40; turns++) await new Promise((resolve) => setTimeout(resolve, 100))
    if (signal.aborted) return

    const isSigningIn = part('signed-in').hidden
    if (status === 401 || status === 403) return signOut(isSigningIn ? whyRefused(text) : whyEnded(text))
    if (status !== 200 && isSigningIn) return signOut(text)
    failure = status === 200 ? '' : text
    if (errorPassedAt !== undefined && failure) errorPassedAt = Date.now()
    else if (askedAt - (errorPassedAt ?? askedAt) > MS.untilErrorGoes) report('')
    if (status === 200) {
      freshAt = askedAt
      if (isSigningIn) signIn()
      show(text)
    }
    showFreshness()
    setTimeout(() => signal.aborted || refresh(), MS.betweenRefreshes)
  }

  /**
   * Safe because the gateway escapes every value in a view, and the Content-Security-Policy blocks injected scripts.
   */
  function show(markup: string): void {
    const template = document.createElement('template')
    template.innerHTML = markup
    const focused = document.activeElement
    for (const fresh of [...template.content.children]) if (fresh.id && part(fresh.id)) patch(part(fresh.id), fresh)
    // A button goes with the envelopes that it acted on. The note that says what it did is the next thing to read.
    if (!focused?.isConnected)
      part(focused?.tagName === 'BUTTON' && part('outcome').textContent ? 'dismiss' : 'view').focus({
        preventScroll: true,
      })
  }

  function showFreshness(): void {
    const seconds = Math.round((Date.now() - freshAt) / 1000)
    const isStale = token !== undefined && (failure !== '' || seconds * 1000 > MS.untilStale)
    const asOf = part('as-of').querySelector('time')?.textContent
    const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`
    const shown = asOf ? ` What is shown was last true at ${asOf}` : ''
    document.body.classList.toggle('stale', isStale)
    say('warning', isStale ? `${failure || 'No fresh answer has come from the gateway.'}${shown}` : '')
    // The age has its own element, or a screen reader would repeat the warning every second.
    say('age', isStale && asOf ? `, ${age} ago.` : '')
    document.title = [part('gateway').querySelector('bdi')?.textContent, 'Stampgate console']
      .filter(Boolean)
      .join(' · ')
  }

  function whyRefused(detail: string): string {
    // No proxy has added a credential, which is no error before the user has typed one.
    if (!token) return detail.startsWith('There is no bearer') ? '' : detail
    return /^['"`]|['"`]$/.test(token) ? 'The token has quotes around it. Paste it without them.' : detail
  }

  function whyEnded(detail: string): string {
    return token ? 'The token is no longer accepted. Sign in again.' : `${detail} To sign in again, reload the page.`
  }

  function showSignedIn(isSignedIn: boolean): void {
    part('sign-in').hidden = isSignedIn
    for (const id of ['tools', 'signed-in']) part(id).hidden = !isSignedIn
    // Only the proxy can end its own session.
    part('sign-out').hidden = !token
  }

  function signIn(): void {
    withStorage((storage) => token && storage.setItem(KEPT_AS, token))
    part<HTMLInputElement>('token').value = ''
    say('token-error', '')
    showSignedIn(true)
    part('view').focus({ preventScroll: true })
  }

  function signOut(why = ''): void {
    token = undefined
    refreshing.abort()
    withStorage((storage) => storage.removeItem(KEPT_AS))
    part<HTMLDialogElement>('confirm').close()
    for (const id of ['gateway', 'who', 'health', 'as-of', 'view', 'question']) part(id).replaceChildren()
    report('')
    showSignedIn(false)
    showFreshness()
    say('token-error', why)
    part<HTMLInputElement>('token').select()
    part('token').focus()
  }

  function report(words: string, follow: Record<string, string> = {}): void {
    following = follow
    errorPassedAt = undefined
    if (!words && document.activeElement === part('dismiss')) part('view').focus({ preventScroll: true })
    say('outcome', words)
    say('since', '')
  }

  /** The note goes by itself once the gateway has answered well for a while, and the page shows how things stand. */
  function reportError(words: string): void {
    report(words)
    errorPassedAt = Date.now()
  }

  function isConfirmed(words: DOMStringMap): Promise<boolean> {
    const dialog = part<HTMLDialogElement>('confirm')
    for (const id of ['question', 'consequence', 'verb']) say(id, words[id] ?? '')
    dialog.returnValue = ''
    dialog.showModal()
    return new Promise((resolve) => {
      dialog.onclose = () => resolve(dialog.returnValue === 'yes')
    })
  }

  async function act(button: DOMStringMap): Promise<void> {
    const { action, query, question } = button
    if (isActing) return report('Nothing was done, because the gateway has not yet answered your previous action.')
    if (question && !(await isConfirmed(button))) return
    isActing = true
    report(action === 'redrive' ? 'Redriving…' : 'Discarding…')
    const { status, text } = await ask(`${action}?${query}`, 'POST')
    isActing = false
    if (token === undefined) return
    if (status === 200) {
      const { outcome, follow } = JSON.parse(text) as { outcome: string; follow?: Record<string, string> }
      report(outcome, follow)
    } else
      reportError(status ? `The ${action} failed. ${text}` : `${text} It is not known whether the ${action} was done.`)
    await refresh()
  }

  /** Clears the old view at once, so that it is not mistaken for the new one. */
  async function navigate(): Promise<void> {
    part('view').replaceChildren()
    part('view').focus({ preventScroll: true })
    await refresh()
    scrollTo(0, history.state ?? 0)
  }

  function onSubmit(id: string, field: string, handle: (value: string) => void): void {
    part(id).addEventListener('submit', (event) => {
      event.preventDefault()
      handle(part<HTMLInputElement>(field).value)
    })
  }

  onSubmit('sign-in', 'token', (value) => {
    const flaw = flawIn(value.trim())
    if (flaw) return signOut(flaw)
    say('token-error', 'Asking the gateway…')
    token = value.trim()
    void refresh()
  })
  onSubmit('search', 'message', (value) => {
    part<HTMLInputElement>('message').value = ''
    location.hash = `traces?${new URLSearchParams({ message_id: value })}`
  })
  part('token').addEventListener('input', () => say('token-error', ''))
  part('sign-out').addEventListener('click', () => signOut())
  part('dismiss').addEventListener('click', () => {
    report('')
    part('view').focus({ preventScroll: true })
    void refresh()
  })
  addEventListener('click', (event) => {
    const { target, detail } = event
    // Save the scroll position. The browser cannot restore it, because a view is fetched only after Back is pressed.
    history.replaceState(scrollY, '')
    if (!(target instanceof HTMLButtonElement)) return
    // Ignore the second click of a double click. Another row's button, or the confirmation, may be under the pointer.
    if (detail > 1) event.preventDefault()
    else if (target.dataset.action) void act({ ...target.dataset })
  })
  // A context menu swallows the pointerup event.
  for (const type of ['pointerdown', 'pointerup', 'pointercancel', 'contextmenu'])
    addEventListener(type, () => {
      isPressed = type === 'pointerdown'
    })
  addEventListener('hashchange', navigate)
  document.addEventListener('visibilitychange', refresh)
  setInterval(() => document.hidden || showFreshness(), 1000)

  token = withStorage((storage) => storage.getItem(KEPT_AS)) ?? ''
  if (token) showSignedIn(true)
  else if (part('sign-in').dataset.login !== 'true') signOut()
  void refresh()
}
