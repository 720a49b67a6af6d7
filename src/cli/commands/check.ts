import { statSync } from 'node:fs'
import type { Command } from 'commander'
import { invalidField, Refusal, reasonOf } from '../../base/refusal.js'
import { nanoseconds, SKEW_MS } from '../../base/time.js'
import { signJwt } from '../../chain/jwt.js'
import { endpoint, failureOf, post, readAnswer } from '../../client/http.js'
import { isTopic, matchesTopic } from '../../envelope/topic.js'
import type { Peer, Setup } from '../../gateway/setup.js'
import { inFile } from '../../node/files.js'
import type { Folder } from '../../node/folder.js'
import { accessFor } from '../../node/nats/connection.js'
import { probeBroker } from '../../node/nats/probe.js'
import { certificateOf } from '../../node/service.js'
import { outsideResidency } from '../../sovereignty/decide.js'
import { loosensLabel, policyOf } from '../../sovereignty/policy.js'
import { labelFor, releaseBarrier } from '../../terms/terms.js'
import { peerNamed } from '../change.js'
import { asIdentity, folderOf, needsPolicy, type PolicyFlags, policyFrom, withPolicyFlags } from '../options.js'
import { columns, plural, policyLine, say, withExample } from '../terminal.js'

const PROBE_MS = 8000

interface CheckFlags extends PolicyFlags {
  offline?: boolean
  topic?: string
  from?: string
  origin?: string
}

export function addCheck(program: Command): void {
  const command = program
    .command('check')
    .description('check the folder and try each link; with --topic, say who would receive such an envelope')
    .option('--offline', 'do not try the links')
    .option('--topic <topic>', 'explain what would happen to an envelope on this topic')
    .option('--from <peer>', 'with --topic: its sender; default: each peer that has a route', asIdentity)
    .option('--origin <id>', 'with --topic: who its first stamp is by; default: the sender', asIdentity)
    .action(async (flags: CheckFlags) => {
      const folder = folderOf(command)
      const setup = folder.setup()
      if (flags.topic !== undefined) return say(...explain(setup, flags.topic, flags))
      say(...checkFolder(folder, setup))
      const probes = flags.offline ? [] : [...setup.peers.values()].flatMap((peer) => probesFor(folder, setup, peer))
      const results = await Promise.all(probes)
      if (results.length > 0) say(...columns(results))
      if (results.some(([verdict]) => verdict === 'FAIL')) process.exitCode = 1
    })
  withExample(
    withPolicyFlags(command),
    'stampgate check',
    'stampgate check --topic trades.executed --classification internal --residency EU --model-class frontier-ok --ttl 1h',
  )
}

function checkFolder(folder: Folder, setup: Setup): string[] {
  folder.checkListen(setup.config)
  certificateOf(folder, setup.config)
  for (const { nats } of setup.peers.values()) if (nats) accessFor(nats, folder)
  const { keyId, location } = inFile(folder.secretsDir, () => setup.signer(Date.now()))
  const unreachable = [...setup.peers.values()].filter(
    (peer) =>
      !peer.token_sha256 && !peer.webhook && !peer.nats && setup.trust.liveKeys(peer.id, Date.now()).length === 0,
  )
  const notes = [
    process.platform !== 'win32' &&
      statSync(folder.secretsDir).mode & 0o077 &&
      `Others can open ${folder.secretsDir}. Run chmod 700 on it.`,
    setup.trust.liveKeys(setup.id, Date.now()).every(({ notAfter }) => notAfter < Number.POSITIVE_INFINITY) &&
      'Every key of this gateway has an end. Run `stampgate key rotate` before the last.',
    setup.terms.routes.length === 0 && 'There are no routes, so nothing flows.',
    ...[...setup.peers.values()].flatMap(hiddenLabels),
    ...unreachable.map(({ id }) => `${id} has no token and no current key, so it cannot connect.`),
  ]
  return [
    `ok    ${setup.id} in ${location}, key ${keyId}, ${plural(setup.peers.size, 'peer')}, ${plural(setup.terms.routes.length, 'route')}`,
    ...notes.flatMap((note) => (note ? [`note  ${note}`] : [])),
  ]
}

function hiddenLabels({ id, labels }: Peer): string[] {
  return labels.flatMap(({ topics }, index) => {
    const earlier = labels.slice(0, index).flatMap((label) => label.topics)
    const hidden = topics.filter((pattern) => matchesTopic(earlier, pattern))
    return hidden.map(
      (pattern) => `The label of ${id} for ${pattern} never applies, because an earlier one matches first. Move it up.`,
    )
  })
}

function probesFor(folder: Folder, setup: Setup, peer: Peer): Promise<string[]>[] {
  const { id, push_to, pull_from, webhook, nats } = peer
  const probes = {
    push: push_to && probeGateway(setup, id, push_to),
    pull: pull_from && probeGateway(setup, id, pull_from),
    // A POST would be a delivery, so this shows only that something answers.
    webhook:
      webhook &&
      fetch(webhook, { method: 'HEAD', redirect: 'manual', signal: AbortSignal.timeout(PROBE_MS) }).then(
        () => 'answers',
      ),
    nats: nats && probeBroker(folder, setup, id, nats),
  }
  return Object.entries(probes).flatMap(([via, probe]) =>
    probe
      ? [
          probe.then(
            (detail) => ['ok  ', id, via, detail],
            (error: unknown) => ['FAIL', id, via, reasonOf(error)],
          ),
        ]
      : [],
  )
}

/** An empty batch proves that we are known there, and leaves no record. */
async function probeGateway(setup: Setup, peer: string, url: string): Promise<string> {
  const sentAt = Date.now()
  const headers = {
    authorization: `Bearer ${signJwt(setup.signer(sentAt), peer)}`,
    'content-type': 'application/x-ndjson',
  }
  const response = await post(endpoint(url, '/v1/envelopes'), headers, '', AbortSignal.timeout(PROBE_MS))
  const answer = await readAnswer(response)
  const elapsed = Date.now() - sentAt
  // The Date header counts whole seconds.
  const drift = Date.parse(response.headers.get('date') ?? '') + 500 - (sentAt + elapsed / 2)
  const clock = Number.isNaN(drift) ? 'clock drift unknown' : `clock drift ${Math.trunc(drift / 1000) || 0} s`
  if (Math.abs(drift) > SKEW_MS)
    throw new Refusal('clock-skew', `${clock}, over the 300 s allowed. Set the clocks right.`)
  if (response.status === 404)
    throw new Refusal('not-found', `No gateway answers at ${url}. Give its URL without /v1 or any call.`)
  if (!Array.isArray(answer.results)) throw failureOf(response, answer)
  return `accepts our key, answers in ${elapsed} ms, ${clock}`
}

function explain(setup: Setup, topic: string, flags: CheckFlags): string[] {
  if (!isTopic(topic)) throw invalidField('--topic', 'must be one topic, such as trades.executed, and not a pattern.')
  const routed = [...setup.peers.values()].filter(({ id }) => setup.terms.routes.some(({ from }) => from === id))
  const senders = flags.from ? [peerNamed(setup, flags.from)] : routed
  if (senders.length === 0) return ['There are no routes, so nobody would receive it.']
  const now = Date.now()
  const known = senders.filter((sender) => flags.classification || labelFor(sender, topic))
  if (known.length === 0) throw needsPolicy()
  return known.flatMap((sender) => {
    const label = labelFor(sender, topic)
    // The ttl bars nobody at the moment of publishing, so it need not be given.
    const sovereignty = policyFrom({ ...flags, ttl: flags.ttl ?? label?.ttl_seconds ?? 3600 }, label)
    if (!sovereignty) throw needsPolicy()
    const policy = policyOf(sovereignty, nanoseconds(now))
    const heading = `${topic} from ${sender.id}: ${policyLine(policy)}`
    const refusal =
      outsideResidency(policy, sender.location) ??
      outsideResidency(policy, setup.signer(now).location) ??
      (label && loosensLabel(policy, sovereignty.ttl_seconds, label))
    if (refusal) return [heading, `  It would be refused on arrival. ${refusal.code}: ${refusal.message}`]
    const format = sender.nats?.kind === 'myelin' ? 'myelin' : 'stamped'
    const rows = [...setup.peers.keys()]
      .filter((to) => to !== sender.id)
      .map((to) => {
        const barrier = releaseBarrier(
          setup.terms,
          { from: sender.id, origin: flags.origin ?? sender.id, format, topic, policy },
          to,
          now,
        )
        return barrier
          ? ['no', to, `${barrier.code}: ${barrier.message.split('. ')[0]}.`]
          : ['yes', to, 'would receive it']
      })
    return [heading, ...columns(rows, '  ')]
  })
}
