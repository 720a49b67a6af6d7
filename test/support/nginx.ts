import { once } from 'node:events'
import { chmodSync, readFileSync, writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import { certificate } from './certificate.js'
import { eventually, freePort, launch, program, ROOT, scratch } from './environment.js'

export const NGINX = program('nginx')

export async function untilListening(port) {
  await eventually(async () => {
    const socket = connect(port, '127.0.0.1')
    await once(socket, 'connect').finally(() => socket.destroy())
  })
}

/** A real nginx on loopback, in one process. `http(port)` gives the inside of its http block. */
async function start(http) {
  const [dir, port] = [scratch(), await freePort()]
  chmodSync(dir, 0o755)
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
    (kind) => `${kind}_temp_path ${dir}/${kind};`,
  )
  const server = {
    port,
    async restart(inside) {
      server.run?.child.kill()
      await server.run?.exited
      const top = `daemon off; master_process off; pid ${dir}/nginx.pid; error_log stderr warn; events {}`
      writeFileSync(
        join(dir, 'nginx.conf'),
        `${top}\nhttp {\naccess_log off;\n${temporary.join('\n')}\n${inside(port)}\n}`,
      )
      server.run = launch(NGINX, ['-p', dir, '-e', 'stderr', '-c', join(dir, 'nginx.conf')])
      await untilListening(port)
      return server
    },
  }
  return server.restart(http)
}

/** Plain HTTP to a port, with nginx's defaults apart from `settings`. `configure` restarts it with others. */
export async function nginxTo(upstream, settings = '') {
  const http = (lines) => (port) =>
    `server { listen 127.0.0.1:${port}; location / { proxy_pass http://127.0.0.1:${upstream}; ${lines} } }`
  const server = await start(http(settings))
  return Object.assign(server, {
    url: `http://127.0.0.1:${server.port}`,
    configure: (lines) => server.restart(http(lines)),
  })
}

/** examples/nginx.conf in front of a port, with `settings` added to its server. `ca` is the file to trust. */
export async function exampleNginxTo(upstream, settings = '') {
  const { cert, key } = certificate()
  const server = await start((port) =>
    readFileSync(join(ROOT, 'examples/nginx.conf'), 'utf8')
      .replace('server 127.0.0.1:8787', `server 127.0.0.1:${upstream}`)
      .replace('listen 443 ssl;', `listen 127.0.0.1:${port} ssl; ${settings}`)
      .replace('/etc/ssl/stampgate/fullchain.pem', cert)
      .replace('/etc/ssl/stampgate/privkey.pem', key),
  )
  return Object.assign(server, { url: `https://127.0.0.1:${server.port}`, ca: cert })
}
