import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { jetstreamManager } from '@nats-io/jetstream'
import { connect } from '@nats-io/transport-node'
import { expect, onTestFinished } from 'vitest'
import { eventually, freePort, launch, program, scratch } from './environment.js'

export const NATS_SERVER = program('nats-server')

/** A real nats-server on loopback, with JetStream. `settings` are further lines of its configuration. */
export async function broker(settings = '', { wait = true } = {}) {
  const [dir, port] = [scratch(), await freePort()]
  const file = join(dir, 'nats.conf')
  writeFileSync(
    file,
    `listen: 127.0.0.1:${port}\nserver_name: n${port}\njetstream { store_dir: "${dir}" }\n${settings}`,
  )
  const server = {
    name: `n${port}`,
    url: `127.0.0.1:${port}`,
    async start() {
      server.run = launch(NATS_SERVER, ['-c', file])
      if (wait) await eventually(() => expect(server.run.stderr).toContain('Server is ready'))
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
      await eventually(async () => expect((await manager.streams.info('HUB')).state.messages).toBe(count), 60_000)
      const messages = []
      for (let seq = 1; seq <= count; seq++)
        messages.push(await eventually(() => manager.streams.getMessage('HUB', { seq })))
      return messages
    },
  }
}
