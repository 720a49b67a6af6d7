// Real MQTT and AMQP brokers on loopback. Each keeps everything in a temporary folder, and ends with its test.
import { spawnSync } from 'node:child_process'
import { existsSync, writeFileSync } from 'node:fs'
import { userInfo } from 'node:os'
import { join } from 'node:path'
import { expect } from 'vitest'
import { eventually, execute, freePort, launch, needed, printed, program, ROOT, scratch } from './environment.js'

/** Debian's command of this name switches to the system's user and folders. */
const RABBITMQ = '/usr/lib/rabbitmq/bin/rabbitmq-server'

const pythonWith = (module) =>
  needed(
    `Python with ${module}`,
    ['/usr/bin/python3', 'python3'].find((name) => spawnSync(name, ['-c', `import ${module}`]).status === 0),
  )

/** For each broker, a Python that has its client. Undefined if the broker or the client is missing. */
export const PYTHON = {
  mosquitto: program('mosquitto') && pythonWith('paho.mqtt'),
  rabbitmq: needed('rabbitmq-server', existsSync(RABBITMQ)) && pythonWith('pika'),
}

function brokerAt(name, env) {
  return {
    env,
    python: PYTHON[name],
    /** Runs the steps of broker_client.py, and returns the messages that it has read. */
    async run(...steps) {
      const script = join(ROOT, 'test/support/broker_client.py')
      const { code, stdout, stderr } = await execute(PYTHON[name], [script, name], {
        env,
        input: JSON.stringify(steps),
      })
      expect(code, stderr).toBe(0)
      return JSON.parse(stdout)
    },
  }
}

/** The bridge may read every topic, and write only those under `out/topics/orders` and `out/erased`. */
export async function mosquitto() {
  const [dir, port] = [scratch(), await freePort()]
  const [settings, rights] = [join(dir, 'mosquitto.conf'), join(dir, 'rights')]
  writeFileSync(
    rights,
    'user hub\ntopic readwrite #\nuser bridge\ntopic read #\ntopic write out/topics/orders/#\ntopic write out/erased\n',
  )
  writeFileSync(
    settings,
    `listener ${port} 127.0.0.1\nuser ${userInfo().username}\nallow_anonymous true\nacl_file ${rights}\nmax_queued_messages 1000000\n`,
  )
  const server = launch(program('mosquitto'), ['-c', settings])
  await eventually(() => expect(server.stderr).toContain(' running'))
  return brokerAt('mosquitto', { MQTT_URL: `mqtt://bridge@127.0.0.1:${port}` })
}

export async function rabbitmq() {
  const dir = scratch()
  const [port, mapperPort, nodePort] = [await freePort(), await freePort(), await freePort()]
  const mapper = { ERL_EPMD_ADDRESS: '127.0.0.1', ERL_EPMD_PORT: String(mapperPort) }
  // Erlang would otherwise start this port mapper as a daemon, which outlives the test.
  launch(program('epmd'), [], { env: mapper })
  await eventually(async () =>
    expect(await execute(program('epmd'), ['-names'], { env: mapper })).toMatchObject({ code: 0 }),
  )
  writeFileSync(join(dir, 'rabbitmq.conf'), `listeners.tcp.1 = 127.0.0.1:${port}\n`)
  const env = {
    ...mapper,
    HOME: dir,
    // The script then replaces itself with the server, so that one signal ends it.
    RUNNING_UNDER_SYSTEMD: 'true',
    RABBITMQ_NODENAME: 'test@localhost',
    RABBITMQ_DIST_PORT: String(nodePort),
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '+S 1 +sbwt none -kernel inet_dist_use_interface {127,0,0,1}',
    ERL_AFLAGS: '-kernel inet_dist_use_interface {127,0,0,1}',
    RABBITMQ_CONF_ENV_FILE: join(dir, 'none'),
    RABBITMQ_CONFIG_FILE: join(dir, 'rabbitmq.conf'),
    RABBITMQ_ADVANCED_CONFIG_FILE: join(dir, 'advanced.config'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(dir, 'plugins'),
    RABBITMQ_MNESIA_BASE: join(dir, 'data'),
    RABBITMQ_LOG_BASE: dir,
  }
  const server = launch(RABBITMQ, [], { env, cwd: dir })
  await printed(server, (text) => text.includes('completed with'))
  expect(server.stdout, server.stderr).toContain('completed with')
  return brokerAt('rabbitmq', { AMQP_URL: `amqp://guest:guest@127.0.0.1:${port}` })
}
