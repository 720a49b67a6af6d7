// A real OpenID provider on loopback, and a proxy that turns a cookie into its JWT as oauth2-proxy does.
import { createHash, generateKeyPairSync, randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createServer, request as send } from 'node:http'
import { expect, onTestFinished, vi } from 'vitest'
import { mockServer } from './environment.js'

const REDIRECT = 'http://127.0.0.1/callback'
const SECRET = 'the-client-secret'

const PEOPLE = {
  alice: { email: 'alice@acme.example', groups: ['staff', 'gateway-admins'] },
  audrey: { email: 'audrey@acme.example', groups: ['audit'], realm_access: { roles: ['gateway-admins'] } },
  victor: { email: 'victor@acme.example', groups: ['staff'] },
  gustav: { email: 'gustav@acme.example', groups: ['guests'] },
  mallory: { email: 'alice@acme.example', email_verified: false, groups: ['gateway-admins'] },
}

export const tokenFor = (name) => `the-token-of-${name}`

/** The settings for named tokens, from each name's role. */
export const operators = (roles) =>
  Object.fromEntries(
    Object.entries(roles).map(([name, role]) => [
      name,
      { role, token_sha256: createHash('sha256').update(tokenFor(name)).digest('hex') },
    ]),
  )

const newKey = () => ({
  ...generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ format: 'jwk' }),
  kid: randomUUID(),
})
let firstKey: ReturnType<typeof newKey> | undefined

export async function loginProvider() {
  // It warns of Node 20 and of its development forms.
  const warn = vi.spyOn(console, 'warn').mockReturnValue()
  onTestFinished(() => warn.mockRestore())
  const { Provider } = await import('oidc-provider')
  let handle: ReturnType<InstanceType<typeof Provider>['callback']>
  const server = createServer((request, response) => {
    if (request.url === '/jwks') login.keyRequests++
    return login.isDown ? response.writeHead(502).end() : handle(request, response)
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  onTestFinished(() => server.close().closeAllConnections())
  const issuer = `http://127.0.0.1:${server.address().port}`
  firstKey ??= newKey()

  const login = {
    keys: [firstKey],
    keyRequests: 0,
    isDown: false,
    settings: {
      issuer,
      audience: 'stampgate',
      jwks_url: `${issuer}/jwks`,
      roles: { operator: ['gateway-admins'], auditor: ['audit'], viewer: ['staff'] },
    },

    /** Restarts the provider with a new signing key. It goes on publishing the keys in `kept`. */
    changeKeys(kept = login.keys) {
      login.keys = [newKey(), ...kept]
      start()
    },

    /** Goes through the authorization code flow, with the provider's own forms. */
    async signIn(person, client_id = 'stampgate') {
      const jar = new Map()
      async function visit(url, form = undefined) {
        const cookie = [...jar].map((pair) => pair.join('=')).join('; ')
        const post = form && { method: 'POST', body: new URLSearchParams(form) }
        const response = await fetch(new URL(url, issuer), { redirect: 'manual', headers: { cookie }, ...post })
        for (const each of response.headers.getSetCookie()) jar.set(...each.split(';')[0].split('='))
        expect(response.status, await response.text()).toBe(303)
        return response.headers.get('location')
      }
      const common = { client_id, redirect_uri: REDIRECT }
      let next = await visit(`/auth?${new URLSearchParams({ ...common, response_type: 'code', scope: 'openid' })}`)
      for (const form of [{ prompt: 'login', login: person }, { prompt: 'consent' }])
        next = await visit(await visit(next, form))
      const code = new URL(next).searchParams.get('code')
      const body = new URLSearchParams({ ...common, code, grant_type: 'authorization_code', client_secret: SECRET })
      const { id_token, access_token } = await (await fetch(`${issuer}/token`, { method: 'POST', body })).json()
      return { token: id_token, accessToken: access_token }
    },
  }

  function start() {
    const client = {
      client_secret: SECRET,
      redirect_uris: [REDIRECT],
      token_endpoint_auth_method: 'client_secret_post',
    }
    handle = new Provider(issuer, {
      clients: ['stampgate', 'wiki'].map((client_id) => ({ client_id, ...client })),
      jwks: { keys: login.keys },
      cookies: { keys: [SECRET] },
      claims: { openid: ['sub', 'email', 'email_verified', 'groups', 'realm_access'] },
      ttl: { IdToken: 3600, AccessToken: 3600, Interaction: 600, Session: 600, Grant: 600 },
      findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, ...PEOPLE[id] }) }),
    }).callback()
  }
  start()
  return login
}

/** A visit to /sign-in/JWT sets the cookie. Without the cookie, the proxy redirects to its login. */
export function loginProxy(gateway, answers = []) {
  return mockServer((request, body, response) => {
    const [, given] = /^\/sign-in\/(.*)/.exec(request.url) ?? []
    if (given) return response.writeHead(303, { 'set-cookie': `session=${given}; Path=/`, location: '/console' }).end()
    const [, jwt] = /session=([^;]+)/.exec(request.headers.cookie ?? '') ?? []
    if (!jwt) return response.writeHead(302, { location: '/login' }).end()
    const headers = { ...request.headers, connection: 'close', authorization: `Bearer ${jwt}` }
    send(gateway.url + request.url, { method: request.method, headers }, (answer) => {
      answers.push(`${answer.statusCode} ${request.url}`)
      answer.pipe(response.writeHead(answer.statusCode, answer.headers))
    })
      .on('error', () => response.destroy())
      .end(body)
  })
}
