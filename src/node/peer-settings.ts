// From a command's flags to a peer's table in stampgate.toml, with its cards and its key or token.

import { Refusal } from '../base/refusal.js'
import { rootOf } from '../chain/roots.js'
import { type Bundle, type Grant, toTrust } from '../config/partner-cards.js'
import type { Peer, Setup } from '../config/setup.js'
import type { Values } from '../config/toml-edit.js'
import type { ConfigChange } from './config-change.js'
import type { Folder } from './folder.js'
import type { Tls } from './network.js'

export interface PeerFlags extends Grant {
  clearance?: string
  model?: string
  location?: string
  pushTo?: string
  pullFrom?: string
  service?: string
  serviceTokenFile?: string
  webhook?: string
  webhookFormat?: string
  webhookSecretFile?: string
  webhookConcurrency?: number
  /** 0 removes the limit. */
  webhookMaxAttempts?: number
  tlsCa?: string
  tlsCert?: string
  tlsKey?: string
  fingerprint?: string
  yes?: boolean
  hub?: string
  signs?: boolean
  member?: boolean
}

/** Returns the cards as they will be trusted. */
export function addPartner(change: ConfigChange, bundle: Bundle, flags: PeerFlags): Bundle {
  const setup = change.folder.setup()
  const [{ id, keys, vouches_for }] = bundle
  refuseKnown(setup, id)
  const cards = toTrust(setup, bundle, flags)
  for (const card of cards) change.putCard(card)
  allowOverlap(change, id, flags)
  const location = flags.location ?? (keys.findLast((key) => !key.revoked_at) ?? keys[0])?.location
  change.toml.append(`[peers."${id}"]`, {
    ...settingsFrom(change, id, flags),
    location,
    gateway: vouches_for && !flags.webhook ? true : undefined,
  })
  return cards
}

export async function addHub(change: ConfigChange, id: string, flags: PeerFlags): Promise<string[]> {
  const setup = change.folder.setup()
  refuseKnown(setup, id)
  if (setup.trust.card(id) && flags.signs)
    throw new Refusal('overlap', `${id} has a card already. Leave out --signs to use it.`)
  const location =
    flags.location ?? setup.trust.liveKeys(id, Date.now())[0]?.location ?? setup.signer(Date.now()).location
  const key = flags.signs ? change.newKey(id, location, Date.now()) : undefined
  const token = key || flags.service ? undefined : change.newToken(id)
  if (key) change.putCard({ id, keys: [key.entry] })
  allowOverlap(change, id, flags)
  change.toml.append(`[peers."${id}"]`, {
    ...settingsFrom(change, id, flags),
    location,
    token_sha256: token?.token_sha256,
  })
  await change.apply()
  if (flags.service) return [`Added ${id}. Let a peer call it with \`stampgate route add --to ${id} --calls\`.`]
  const canPublish = key || setup.trust.card(id) || setup.trust.vouches(setup.id, id)
  return [
    key
      ? `Added ${id}. Give it its private key, ${key.file}${rootOf(setup.trust.card(setup.id)) ? '' : ', and send partners your card again'}.`
      : `Added ${id}, with the token ${token?.token}`,
    ...(canPublish
      ? []
      : [
          `It can only subscribe. For it to publish, add it to vouches_for on the card of ${setup.id}, or add it with --signs.`,
        ]),
  ]
}

/** `present` is the peer's current `tls`, which the flags change member by member. */
export function settingsFrom({ folder }: ConfigChange, id: string, flags: PeerFlags, present?: Tls): Values {
  const { location, clearance, model, pushTo, pullFrom, tlsCa, tlsCert, tlsKey } = flags
  const settings = {
    location,
    clearance,
    model,
    push_to: pushTo,
    pull_from: pullFrom,
    member: flags.member,
    ...serviceFrom(folder, id, flags),
    ...webhookFrom(folder, id, flags),
  }
  if ((tlsCa ?? tlsCert ?? tlsKey) === undefined) return settings
  const path = (typed?: string, kept?: string): string | undefined =>
    typed === undefined ? kept : typed ? folder.settingFor(typed) : undefined
  const tls = { ca: path(tlsCa, present?.ca), cert: path(tlsCert, present?.cert), key: path(tlsKey, present?.key) }
  if (Boolean(tls.cert) !== Boolean(tls.key)) throw new Refusal('invalid-field', 'Give both --tls-cert and --tls-key.')
  folder.tlsOf({ id, tls })
  return { ...settings, tls: tls.ca || tls.cert ? tls : present && '' }
}

/** Removing a service also removes its token. */
function serviceFrom(folder: Folder, id: string, { service, serviceTokenFile }: PeerFlags): Values {
  if (service === '') return { service, service_token_file: '' }
  if (serviceTokenFile && !(service ?? folder.config().peers[id]?.links.some(({ via }) => via === 'service')))
    throw new Refusal('invalid-field', `${id} has no service for that token. Give its URL with --service.`)
  const settings = { service, service_token_file: serviceTokenFile && folder.settingFor(serviceTokenFile) }
  if (serviceTokenFile) tryPlan(folder, 'service', settings)
  return settings
}

/** A connector's `plan` reads its secret, so a bad secret fails here and not when the gateway starts. */
function tryPlan(folder: Folder, via: string, settings: Values): void {
  const { connectors, readFile } = folder.reach
  connectors.find((each) => each.via === via)?.plan(settings as unknown as Peer, folder.setup(), readFile)
}

/** Removing a webhook also removes its other settings. */
function webhookFrom(folder: Folder, id: string, flags: PeerFlags): Values {
  const { webhook, webhookFormat, webhookSecretFile, webhookConcurrency, webhookMaxAttempts } = flags
  const isTuned = (webhookFormat ?? webhookSecretFile ?? webhookConcurrency ?? webhookMaxAttempts) !== undefined
  if (isTuned && !(webhook ?? folder.config().peers[id]?.links.some(({ via }) => via === 'webhook')))
    throw new Refusal('invalid-field', `${id} has no webhook for those settings. Give its URL with --webhook.`)
  if (webhook === '')
    return { webhook, webhook_format: '', webhook_secret_file: '', webhook_concurrency: '', webhook_max_attempts: '' }
  const file = webhookSecretFile && folder.settingFor(webhookSecretFile)
  const settings = {
    webhook,
    webhook_format: webhookFormat,
    webhook_secret_file: file,
    webhook_concurrency: webhookConcurrency,
    webhook_max_attempts: webhookMaxAttempts === 0 ? '' : webhookMaxAttempts,
  }
  if (file) tryPlan(folder, 'webhook', settings)
  return settings
}

/** The allowance is a top-level setting because it must last as long as the card, which outlives the peer. */
export function allowOverlap({ toml, folder }: ConfigChange, id: string, flags: Grant): void {
  if (flags.allowOverlap) toml.setAtTop({ allow_overlap: [...new Set([...folder.config().allow_overlap, id])] })
}

export function refuseKnown(setup: Setup, id: string): void {
  if (setup.peers.has(id))
    throw new Refusal('invalid-field', `${id} is a peer already. Change it with \`stampgate peer update\`.`)
}
