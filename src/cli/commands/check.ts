import { X509Certificate } from 'node:crypto'
import { statSync } from 'node:fs'
import type { Command } from 'commander'
import { systemClock } from '../../base/clock.js'
import { describeDuration } from '../../base/quantities.js'
import { reasonOf } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import type { Holdings } from '../../chain/holdings.js'
import { rootOf } from '../../chain/roots.js'
import { withNetworkAdvice } from '../../client/http.js'
import { isS3 } from '../../config/bucket-address.js'
import { followedSetup, holdingsOf } from '../../config/followed.js'
import type { Peer, Setup } from '../../config/setup.js'
import { matchesTopic } from '../../envelope/topic.js'
import type { CallContext } from '../../gateway/links/connector.js'
import { type LinkPlan, planLinks } from '../../gateway/links/links.js'
import { isOutOfReach, isWarning, type PeerStatus, type Status } from '../../gateway/operations/status.js'
import { certificateOf } from '../../node/certificate.js'
import { inFile } from '../../node/files.js'
import type { Folder } from '../../node/folder.js'
import { requireMoved } from '../../node/stores.js'
import { Admin, emptyAdminToken, listeningAt } from '../admin.js'
import { checkCalls } from '../check-calls.js'
import { blockedOn } from '../check-labels.js'
import { type ExplainFlags, explain } from '../explain.js'
import { folderOf } from '../folder.js'
import { heldBy } from '../held.js'
import { asIdentity, withPolicyFlags } from '../options.js'
import { columns, plural, print, withExample } from '../terminal.js'
import { awaitedNote, OUT_OF_REACH } from './status.js'

const EXPIRY_NOTICE_MS = 14 * 86_400_000

interface CheckFlags extends ExplainFlags {
  offline?: boolean
  topic?: string
}

export function addCheck(program: Command): void {
  const command = program
    .command('check')
    .description('check the settings and test each link; with --topic, show who would receive an envelope or a call')
    .option('--offline', 'do not test the links')
    .option('--topic <topic>', 'explain what would happen to an envelope or a call on this topic')
    .option('--from <peer>', 'with --topic: its sender; default: each peer that has a route', asIdentity)
    .option('--origin <id>', 'with --topic: its original publisher; default: the sender', asIdentity)
    .action(async (flags: CheckFlags) => {
      const folder = folderOf(command)
      const base = folder.setup()
      const holdings = flags.offline ? holdingsOf(base, [], Date.now()) : await heldBy(command, base, false)
      const { setup, problems } = followedSetup(base, holdings, Date.now())
      if (flags.topic !== undefined) return print(...explain(setup, flags.topic, flags))
      const plans = planLinks(setup, folder.reach).filter(({ peer }) => !setup.removed.includes(peer))
      const own = [...checkFolder(folder, setup), ...checkCertificates(folder, setup, plans)]
      print(...own)
      const tried = flags.offline ? columns(await checkCalls(setup, [])) : await tryAll(folder, base, holdings, plans)
      // A running gateway reports these itself.
      const unreported = problems.filter(({ code }) => !tried.some((line) => line.startsWith(`FAIL  ${code}:`)))
      tried.push(...unreported.map(({ code, message }) => `FAIL  ${code}: ${message}`))
      print(...tried)
      if ([...own, ...tried].some((line) => line.startsWith('FAIL'))) process.exitCode = 1
    })
  withExample(
    withPolicyFlags(command),
    'stampgate check',
    'stampgate check --topic trades.executed --classification internal --residency EU --model-class frontier-ok --ttl 1h',
  )
}

function checkFolder(folder: Folder, setup: Setup): string[] {
  folder.checkListen(setup.config)
  const { keyId, location } = inFile(folder.secretsDir, () => setup.signer(Date.now()))
  if (setup.config.store) {
    requireMoved(folder)
    folder.storeKey()
  }
  const unreachable = [...setup.peers.values()].filter(
    (peer) =>
      !peer.token_sha256 &&
      peer.links.length === 0 &&
      !rootOf(setup.trust.card(peer.id)) &&
      setup.trust.liveKeys(peer.id, Date.now()).length === 0,
  )
  const notes = [
    folder.adminToken() === '' && emptyAdminToken(folder).message,
    process.platform !== 'win32' &&
      statSync(folder.secretsDir).mode & 0o077 &&
      `Others can open ${folder.secretsDir}. Run chmod 700 on it.`,
    setup.trust.liveKeys(setup.id, Date.now()).every(({ notAfter }) => notAfter < Number.POSITIVE_INFINITY) &&
      'Every key of this gateway has an expiry date. Run `stampgate key rotate` before the last key expires.',
    setup.config.store &&
      !setup.config.files &&
      "Payloads over 1 MiB are kept in this replica's data/files/. With several replicas, name a bucket with the setting `files`.",
    setup.terms.routes.length === 0 && 'There are no routes, so nothing flows.',
    ...[...setup.peers.values()].flatMap(hiddenLabels),
    ...setup.removed.map(
      (id) => `${id} has been removed from the directory, and is cut off. See \`stampgate status\`.`,
    ),
    ...unreachable.map(({ id }) => `${id} has no token and no current key, so it cannot connect.`),
  ]
  return [
    `ok    ${setup.id} in ${location}, key ${keyId}, ${plural(setup.peers.size, 'peer')}, ${plural(setup.terms.routes.length, 'route')}, retention ${describeDuration(setup.config.retention)}`,
    ...notes.flatMap((note) => (note ? [`note  ${note}`] : [])),
    ...setup.terms.routes
      .flatMap((route) => blockedOn(setup, route))
      .map(({ isWhole, message }) => `${isWhole ? 'FAIL' : 'note'}  ${message}`),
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

/**
 * Checks the server certificate and the client certificates that we present to peers. A peer rejects an expired one.
 */
function checkCertificates(folder: Folder, { config }: Setup, plans: LinkPlan[]): string[] {
  const certificates = new Map(plans.map(({ peer, tls }) => [`Our certificate for ${peer}`, tls.cert]))
  return [['Our certificate', certificateOf(folder, config)?.cert], ...certificates].flatMap(([name, pem]) => {
    const chain = pem?.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []
    const dates = chain.map((each) => new X509Certificate(each))
    const from = Math.max(...dates.map(({ validFrom }) => Date.parse(validFrom)))
    const to = Math.min(...dates.map(({ validTo }) => Date.parse(validTo)))
    if (to <= Date.now()) return [`FAIL  ${name} expired at ${isoTime(to)}. Renew it.`]
    if (from > Date.now()) return [`FAIL  ${name} is not valid until ${isoTime(from)}. Check the clock.`]
    return to < Date.now() + EXPIRY_NOTICE_MS ? [`note  ${name} expires at ${isoTime(to)}.`] : []
  })
}

/** As a link does, a probe swaps signed documents with the partner. What it takes lasts only for this check. */
async function tryAll(folder: Folder, base: Setup, holdings: Holdings, plans: LinkPlan[]): Promise<string[]> {
  let { setup } = followedSetup(base, holdings, Date.now())
  const documents: CallContext['documents'] = {
    tag: () => 'check',
    offer: async (have) => ({ have: holdings.have, documents: holdings.lackedBy(have) }),
    async take(news) {
      if (holdings.takeValid(news, Date.now())) setup = followedSetup(base, holdings, Date.now()).setup
    },
  }
  const contextOf = ({ peer, tls }: LinkPlan): CallContext => ({
    peer,
    setup: () => setup,
    documents,
    clock: systemClock,
    network: folder.reach.networkFor(tls),
  })
  const { status, faults } = await askGateway(folder, setup)
  const [links, calls] = await Promise.all([
    Promise.all([...probeStore(folder, setup), ...plans.map((plan) => probe(plan, contextOf(plan)))]),
    checkCalls(setup, plans.map(contextOf), status),
  ])
  return [...columns([...links, ...calls]), ...faults]
}

async function probe({ peer, connector, plan }: LinkPlan, context: CallContext): Promise<string[]> {
  try {
    return ['ok  ', peer, connector.via, await connector.probe(plan, context)]
  } catch (error) {
    return ['FAIL', peer, connector.via, withNetworkAdvice(reasonOf(error))]
  }
}

function probeStore(folder: Folder, { config }: Setup): Promise<string[]>[] {
  const { store, files } = config
  const row = (subject: string, kind: string, found: Promise<string>): Promise<string[]> =>
    found.then(
      (words) => ['ok  ', subject, kind, words],
      (error) => ['FAIL', subject, kind, reasonOf(error)],
    )
  const database = async (): Promise<string> =>
    (await import('../../node/postgres-stores.js')).probeDatabase(folder, config)
  const bucket = async (): Promise<string> => (await import('../../node/bucket.js')).probeBucket(folder, config)
  return [
    ...(store ? [row('store', 'postgres', database())] : []),
    ...(files ? [row('files', isS3(files) ? 's3' : 'folder', bucket())] : []),
  ]
}

/** A folder can be valid while the gateway that runs in it admits nothing, or delivers nothing. */
async function askGateway(folder: Folder, setup: Setup): Promise<{ status?: Status; faults: string[] }> {
  const url = await listeningAt(folder)
  if (!url) return { faults: [] }
  try {
    const status = await Admin.at(url, folder).status()
    const faults = [
      ...status.problems.map(({ code, message }) => `${isWarning(code) ? 'note' : 'FAIL'}  ${code}: ${message}`),
      ...status.peers.flatMap((peer) => stuckAt(peer, setup)),
      ...status.peers.flatMap(({ id, awaited_after_restore }) =>
        awaited_after_restore ? `note  ${awaitedNote(id)}` : [],
      ),
    ]
    return { status, faults }
  } catch (error) {
    return { faults: [`FAIL  The running gateway gives no status. ${reasonOf(error)}`] }
  }
}

/** A partner's greeting shows whether a delivery would work. For a hub, only a real delivery shows that. */
function stuckAt(peer: PeerStatus, setup: Setup): string[] {
  const { id, links, backlog } = peer
  if (setup.peers.get(id)?.gateway) return isOutOfReach(peer) ? [`note  ${id}: ${OUT_OF_REACH}`] : []
  const ours = links.filter(({ via }) => setup.peers.get(id)?.links.some((link) => link.via === via))
  return ours.flatMap(({ via, error }) =>
    error && backlog > 0 ? [`FAIL  ${id}  ${via}  The running gateway's last delivery failed. ${error}`] : [],
  )
}
