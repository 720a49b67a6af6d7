// The Dockerfile and the rules for Prometheus. test/postgres/deployment.test.ts runs the manifests for Kubernetes.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { parse, parseAllDocuments } from 'yaml'
import { execute, program, ROOT } from '../support/environment.js'
import { ADMIN_TOKEN, pair } from '../support/gateway.js'
import { queueAt } from '../support/queue.js'
import { numbered } from '../support/scenario.js'

const PROMTOOL = program('promtool')
const read = (file) => readFileSync(join(ROOT, file), 'utf8')
const namesIn = (text, pattern) => [...new Set(text.match(pattern))]

/** Of a gateway that has delivered to a partner, refused an envelope, and has a work queue. */
async function realMetrics() {
  const { acme, globex } = await pair()
  await acme.send('acme.hub', numbered(2))
  await acme.post('acme.hub', {})
  await queueAt(acme, 'orders', 'acme.hub').pull()
  await acme.expectPeer(globex.id, { delivered: 2 })
  return (await acme.call({ token: ADMIN_TOKEN }, '/metrics')).body
}

describe.skipIf(!PROMTOOL)('promtool', () => {
  const promtool = (args, input) => execute(PROMTOOL, args, { cwd: join(ROOT, 'examples/prometheus'), input })

  test.each([
    'check rules --lint-fatal alerts.yml',
    'test rules alerts.test.yml',
    'check config --syntax-only prometheus.yml',
  ])('%s', async (line) => {
    const { code, stdout, stderr } = await promtool(line.split(' '))
    expect(code, stdout + stderr).toBe(0)
  })

  test("finds nothing wrong with a gateway's metrics", async () => {
    expect(await promtool(['check', 'metrics'], await realMetrics())).toMatchObject({ code: 0, stderr: '' })
  })
})

test('the rules name only metrics that a gateway gives, and each is tested', async () => {
  const { rules } = parse(read('examples/prometheus/alerts.yml')).groups[0]
  const named = namesIn(rules.map(({ expr }) => expr).join(' '), /stampgate_\w+/g)
  expect(named).toContain('stampgate_problem')
  expect(namesIn(await realMetrics(), /(?<=^# TYPE )\w+/gm)).toEqual(expect.arrayContaining(named))

  const checks = parse(read('examples/prometheus/alerts.test.yml')).tests.flatMap((each) => each.alert_rule_test)
  const fired = checks.filter(({ exp_alerts }) => exp_alerts.length > 0).map(({ alertname }) => alertname)
  expect(new Set(fired)).toEqual(new Set(rules.map(({ alert }) => alert)))
})

test('the image is built from what .dockerignore lets in, and from nothing else', () => {
  const copied = namesIn(read('Dockerfile'), /(?<=^COPY )(?!--from).+(?= \S+$)/gm).flatMap((line) => line.split(' '))
  const [first, ...others] = namesIn(read('.dockerignore'), /^[^#\n].*/gm)
  expect([first, new Set(others)]).toEqual(['*', new Set(copied.map((name) => `!${name}`))])
})

test("the pods run this release's image, as its user and with the folder where it looks", () => {
  const last = (instruction) => namesIn(read('Dockerfile'), new RegExp(`(?<=^${instruction} ).*`, 'gm')).at(-1)
  const [deployment] = parseAllDocuments(read('examples/kubernetes/deployment.yaml'))
  const { securityContext, containers } = deployment.toJS().spec.template.spec
  expect(`${securityContext.runAsUser}:${securityContext.runAsGroup}`).toBe(last('USER'))
  expect(containers[0].volumeMounts[0].mountPath).toBe(last('WORKDIR'))
  expect(containers[0].image).toBe(`stampgate:${JSON.parse(read('package.json')).version}`)
})

test('systemd never stops restarting the gateway, and lets it write its folder', () => {
  const [unit, service] = read('examples/stampgate.service').split('[Service]')
  expect(unit).toMatch(/^StartLimitIntervalSec=0$/m)
  expect(service).toMatch(/^Restart=always$/m)
  expect(/--dir (\S+)/.exec(service)[1]).toBe(`/var/lib/${/^StateDirectory=(.*)/m.exec(service)[1]}`)
})
