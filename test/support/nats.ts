import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { jetstreamManager } from '@nats-io/jetstream'
import { connect, nkeys } from '@nats-io/transport-node'
import { expect, onTestFinished } from 'vitest'
import { eventually, freePort, launch, program, scratch } from './environment.js'

export const NATS_SERVER = program('nats-server')

/** A real nats-server on loopback, with JetStream. `settings` are further lines of its configuration. */
export async function broker(settings = '', { jetstream = true, domain = undefined } = {}) {
  const [dir, port] = [scratch(), await freePort()]
  const file = join(dir, 'nats.conf')
  writeFileSync(
    file,
    [
      `listen: 127.0.0.1:${port}`,
      `server_name: n${port}`,
      jetstream ? `jetstream { store_dir: "${dir}"${domain ? `, domain: ${domain}` : ''} }` : '',
      settings,
    ].join('\n'),
  )
  const server = {
    name: `n${port}`,
    url: `127.0.0.1:${port}`,
    async start() {
      server.run = launch(NATS_SERVER, ['-c', file])
      await eventually(() => expect(server.run.stderr).toContain('Server is ready'))
      return server
    },
    kill: (signal = 'SIGKILL') => server.run.child.kill(signal) && server.run.exited,
  }
  return server.start()
}

export async function cluster() {
  const ports = [await freePort(), await freePort(), await freePort()]
  const routes = ports.map((port) => `"nats://127.0.0.1:${port}"`)
  const servers = []
  for (const port of ports)
    servers.push(await broker(`cluster { name: c, listen: 127.0.0.1:${port}, routes: [${routes}] }`))
  return servers
}

/** The settings of a broker in operator mode, and the text of a credentials file for one of its users. */
export function operatorMode() {
  const [operator, account, user] = [nkeys.createOperator(), nkeys.createAccount(), nkeys.createUser()]
  const encode = (value) =>
    Buffer.from(value instanceof Uint8Array ? value : JSON.stringify(value)).toString('base64url')
  const jwt = (issuer, subject, nats) => {
    const signed = `${encode({ typ: 'JWT', alg: 'ed25519-nkey' })}.${encode({ iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats: { version: 2, ...nats } })}`
    return `${signed}.${encode(issuer.sign(Buffer.from(signed)))}`
  }
  const unlimited = { subs: -1, data: -1, payload: -1 }
  const accountJwt = jwt(operator, account, { type: 'account', limits: { ...unlimited, conn: -1, wildcards: true } })
  const block = (name, text) => `-----BEGIN ${name}-----\n${text}\n------END ${name}------\n`
  return {
    settings: `operator: "${jwt(operator, operator, { type: 'operator' })}"\nresolver: MEMORY\nresolver_preload { ${account.getPublicKey()}: "${accountJwt}" }`,
    credentials:
      block('NATS USER JWT', jwt(account, user, { type: 'user', ...unlimited })) +
      block('USER NKEY SEED', Buffer.from(user.getSeed())),
  }
}

/** The hub's own client. */
export async function clientOf(servers, options = {}) {
  const nats = await connect({
    servers: [servers].flat().map(({ url }) => url),
    maxReconnectAttempts: -1,
    reconnectTimeWait: 100,
    ...options,
  })
  onTestFinished(() => nats.close())
  const manager = await jetstreamManager(nats, { checkAPI: false, timeout: 1500 })
  return {
    nats,
    manager,
    addStream: (config) => eventually(() => manager.streams.add({ name: 'HUB', ...config })),
    persist: (subject, data, msgID) =>
      eventually(() => manager.jetstream().publish(subject, data, { msgID, timeout: 1000 })),
    async hear(subject) {
      const heard = []
      nats.subscribe(subject, { callback: (_, message) => heard.push(message) })
      await nats.flush()
      return heard
    },
    /** Every message of the stream, once it has `count`. */
    async stored(count) {
      await eventually(async () => expect((await manager.streams.info('HUB')).state.messages).toBe(count), 60_000, 250)
      const messages = []
      for (let seq = 1; seq <= count; seq++)
        messages.push(await eventually(() => manager.streams.getMessage('HUB', { seq })))
      return messages
    },
  }
}
