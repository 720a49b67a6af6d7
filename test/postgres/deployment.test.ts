// Real replicas, started as examples/kubernetes says, with this file in the place of the kubelet and the Services.
import { spawnSync } from 'node:child_process'
import * as fs from 'node:fs'
import { basename, join, relative } from 'node:path'
import { expect, test } from 'vitest'
import { parse, parseAllDocuments } from 'yaml'
import {
  bin,
  eventually,
  execute,
  freePort,
  launch,
  printed,
  ROOT,
  scratch,
  stampgate,
} from '../support/environment.js'
import { newDatabase } from '../support/postgres.js'

const read = (...path) => fs.readFileSync(join(...path), 'utf8')
const MANIFESTS = ['deployment', 'services', 'ingress'].flatMap((name) =>
  parseAllDocuments(read(ROOT, `examples/kubernetes/${name}.yaml`), { version: '1.1' }).map((each) => each.toJS()),
)
const specOf = (kind, name = 'stampgate') =>
  MANIFESTS.find((each) => each.kind === kind && each.metadata.name === name).spec
const { metadata: POD, spec: POD_SPEC } = specOf('StatefulSet').template
const [CONTAINER] = POD_SPEC.containers
const PERSISTENT = CONTAINER.volumeMounts.filter(({ name }) =>
  specOf('StatefulSet').volumeClaimTemplates.some(({ metadata }) => metadata.name === name),
)
const PUBLISH = '/v1/publish/a?classification=public&residency=any&model_class=frontier-ok&ttl_seconds=600'

/** Runs a command in a folder that is mounted read-only. Many containers forbid that, so this may skip in CI too. */
const READ_ONLY = [['--map-root-user'], []]
  .map((flags) => [...flags, '--mount', 'sh', '-c', 'mount --bind -o ro "$0" "$0" && cd "$0" && exec "$@"'])
  .find((args) => spawnSync('unshare', [...args, ROOT, 'test', '!', '-w', '.']).status === 0)

/** What apply-folder.sh puts into the ConfigMap and the Secret. */
function objectsOf(folder) {
  const filesIn = (name) => fs.readdirSync(join(folder, name)).map((file) => join(folder, name, file))
  const dataOf = (files) => ({ stampgate: Object.fromEntries(files.map((file) => [basename(file), read(file)])) })
  return {
    configMaps: dataOf([join(folder, 'stampgate.toml'), ...filesIn('keys')]),
    secrets: dataOf(filesIn('secrets')),
  }
}

/** As the kubelet does: each name is a link through `..data`, which is swapped for a link to a new hidden folder. */
function writeVolume(dir, files, mode = 0o644) {
  fs.mkdirSync(dir, { recursive: true })
  const [link, version] = [join(dir, '..data'), fs.mkdtempSync(join(dir, '..2026_'))]
  const earlier = fs.existsSync(link) && fs.realpathSync(link)
  for (const [name, text] of files) fs.writeFileSync(join(version, name), text, { mode })
  fs.symlinkSync(basename(version), `${link}_tmp`)
  fs.renameSync(`${link}_tmp`, link)
  for (const [name] of files) if (!fs.existsSync(join(dir, name))) fs.symlinkSync(`..data/${name}`, join(dir, name))
  if (earlier) fs.rmSync(earlier, { recursive: true })
}

class Pod {
  dir = scratch()
  ports = {}
  isStopping = false

  /** The addresses in its arguments are moved to free ports on loopback. `claims` holds its persistent volumes. */
  static async start(folder, claims = scratch()) {
    const pod = Object.assign(new Pod(), { claims })
    let { args } = CONTAINER
    for (const { name, containerPort } of CONTAINER.ports) {
      pod.ports[name] = await freePort()
      args = args.map((arg) => (arg === `0.0.0.0:${containerPort}` ? `127.0.0.1:${pod.ports[name]}` : arg))
    }
    expect(args.join(' ')).not.toContain('0.0.0.0')
    pod.sync(folder)
    pod.run = launch('unshare', pod.command(args), { env: pod.env })
    await printed(pod.run, (text) => text.includes('"listening"'))
    expect(pod.run.stdout + pod.run.stderr).toContain('"listening"')
    return pod
  }

  /** Its variables, with each path in a persistent volume moved to where that volume is. */
  get env() {
    const moved = (value) => {
      const mount = PERSISTENT.find(({ mountPath, readOnly }) => !readOnly && value.startsWith(`${mountPath}/`))
      return mount ? join(this.claims, relative(mount.mountPath, value)) : value
    }
    return Object.fromEntries(CONTAINER.env.map(({ name, value }) => [name, moved(value)]))
  }

  command(args) {
    return [...READ_ONLY, this.dir, process.execPath, bin('stampgate'), ...args]
  }

  sync(folder) {
    const { configMaps, secrets } = objectsOf(folder)
    for (const { name, mountPath } of CONTAINER.volumeMounts.filter((mount) => !PERSISTENT.includes(mount))) {
      const { configMap, secret } = POD_SPEC.volumes.find((volume) => volume.name === name)
      const data = configMap ? configMaps[configMap.name] : secrets[secret.secretName]
      const files = configMap?.items?.map(({ key, path }) => [path, data[key]]) ?? Object.entries(data)
      writeVolume(join(this.dir, relative(CONTAINER.volumeMounts[0].mountPath, mountPath)), files, secret?.defaultMode)
    }
  }

  url(port) {
    return `http://127.0.0.1:${this.ports[port]}`
  }

  async passes(probe) {
    const { path, port } = CONTAINER[probe].httpGet
    return (await fetch(this.url(port) + path)).ok
  }
}

/** The URLs that a Service leads to. With publishNotReadyAddresses, a pod counts as ready even while it stops. */
async function endpoints(name, pods) {
  const { selector, ports, publishNotReadyAddresses } = specOf('Service', name)
  expect(POD.labels).toMatchObject(selector)
  const ready = await Promise.all(pods.map((pod) => !pod.isStopping && pod.passes('readinessProbe')))
  return pods.filter((_, index) => publishNotReadyAddresses || ready[index]).map((pod) => pod.url(ports[0].targetPort))
}

function behindIngress(path, pods) {
  const matches = (rule) => (rule.pathType === 'Exact' ? path === rule.path : path.startsWith(`${rule.path}/`))
  return endpoints(specOf('Ingress').rules[0].http.paths.find(matches).backend.service.name, pods)
}

async function deployed() {
  const folder = scratch()
  const run = async (line) => expect(await stampgate(folder, ...line.split(' '))).toMatchObject({ code: 0 })
  await run(`init --id acme.gateway --location DE --store ${newDatabase()}`)
  await run('peer add --hub acme.desk --location DE --clearance internal')
  await run('route add --from acme.hub --to acme.desk --topics a')
  const pods = await Promise.all(Array.from({ length: specOf('StatefulSet').replicas }, () => Pod.start(folder)))
  const as = (name) => ({ authorization: `Bearer ${read(folder, `secrets/${name}.token`).trim()}` })
  const publish = async (url) =>
    (await fetch(url + PUBLISH, { method: 'POST', headers: as('acme.hub'), body: 'hello' })).ok
  return { folder, run, pods, as, publish }
}

test.skipIf(!READ_ONLY)('pods start from read-only mounts, and follow a change that reaches them apart', async () => {
  const { folder, run, pods, as, publish } = await deployed()
  const [early, late] = pods
  for (const pod of pods) {
    for (const probe of ['startupProbe', 'readinessProbe', 'livenessProbe']) expect(await pod.passes(probe)).toBe(true)
    expect([await publish(pod.url('peers')), await publish(pod.url('admin'))]).toEqual([true, false])
    expect((await fetch(`${pod.url('peers')}/metrics`, { headers: as('admin') })).status).toBe(404)
  }

  await run('key rotate --now')
  early.sync(folder)
  await eventually(async () => expect(await behindIngress(PUBLISH, pods)).toEqual([early.url('peers')]))
  expect([await publish(early.url('peers')), await late.passes('livenessProbe')]).toEqual([true, true])

  const [{ names, port }] = parse(read(ROOT, 'examples/prometheus/prometheus.yml')).scrape_configs[0].dns_sd_configs
  const [service] = names[0].split('.')
  expect(CONTAINER.ports).toContainEqual({ name: specOf('Service', service).ports[0].targetPort, containerPort: port })
  const scrape = async (url) => (await fetch(`${url}/metrics`, { headers: as('readonly') })).text()
  const scraped = await Promise.all((await endpoints(service, pods)).map(scrape))
  expect(scraped.map((text) => text.includes('stampgate_problem{code="settings-differ"} 1'))).toEqual([false, true])

  late.sync(folder)
  await eventually(async () => expect(await behindIngress(PUBLISH, pods)).toHaveLength(2))
  expect(await publish(late.url('peers'))).toBe(true)
  expect((await execute('unshare', late.command(['status']), { env: late.env })).stdout).toContain('4 accepted')
  early.run.child.kill('SIGTERM')
  expect([await early.run.exited, fs.existsSync(join(early.dir, 'data'))]).toEqual([0, false])
})

test.skipIf(!READ_ONLY)(
  'a full store refuses publishers, and subscribers still reach a pod that is not stopping',
  async () => {
    const { folder, pods, publish } = await deployed()
    expect(await publish(pods[0].url('peers'))).toBe(true)
    fs.appendFileSync(join(folder, 'stampgate.toml'), '\n[limits]\nstore_bytes = "1KB"\n')
    for (const pod of pods) pod.sync(folder)
    await eventually(async () => {
      for (const pod of pods) expect((await (await fetch(`${pod.url('admin')}/readyz`)).json()).code).toBe('store-full')
    })
    expect(await publish(pods[0].url('peers'))).toBe(false)

    pods[0].isStopping = true
    const url = pods[1].url('peers')
    expect(await behindIngress('/v1/subscribe', pods)).toEqual([url])
    const args = ['--dir', folder, 'subscribe', '--as', 'acme.desk', '--url', url]
    const subscriber = launch(process.execPath, [bin('stampgate'), ...args])
    await eventually(() => expect(subscriber.stdout + subscriber.stderr).toContain(btoa('hello')))
  },
)

test.skipIf(!READ_ONLY)('an erasure is journaled on a volume that outlives its pod', async () => {
  const { folder, pods, as } = await deployed()
  const [pod] = pods
  const post = async (url, who) => (await fetch(url, { method: 'POST', headers: as(who), body: 'hello' })).text()
  const [digest] = /[0-9a-f]{64}/.exec(await post(pod.url('peers') + PUBLISH, 'acme.hub'))
  expect(await post(`${pod.url('admin')}/admin/erase?digest=${digest}`, 'admin')).toContain('"erased"')
  await eventually(() => expect(read(pod.env.STAMPGATE_JOURNAL)).toContain(digest))
  pod.run.child.kill('SIGTERM')
  await pod.run.exited
  expect(pod.run.stdout + pod.run.stderr).not.toContain('erasure-not-journaled')

  const replacement = await Pod.start(folder, pod.claims)
  await eventually(async () => expect(await replacement.passes('readinessProbe')).toBe(true))
  expect(read(replacement.env.STAMPGATE_JOURNAL)).toContain(digest)
})
