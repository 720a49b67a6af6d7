import { sha256 } from '#primitives'
import { ensure } from '../base/collections.js'
import { canonical } from '../base/json.js'
import { attempt, invalidField, Refusal } from '../base/refusal.js'
import { didYouMean } from '../base/suggestion.js'
import type { SignedDocument } from '../chain/document.js'
import { currentSigner, encryptedKeyAdvice, type PrivateKey, type Signer } from '../chain/signer.js'
import type { Trust } from '../chain/trust.js'
import { type NoteKey, readWitnessKey } from '../evidence/note.js'
import { isInside } from '../sovereignty/places.js'
import type { StoreKey } from '../store/store-key.js'
import { checkLabels } from '../terms/slips.js'
import type { PeerTerms, Terms } from '../terms/terms.js'
import { type NamedOperator, operatorsByToken } from './operators.js'
import { refuseOverlaps } from './overlaps.js'
import type { Config, PeerConfig } from './schema.js'

export interface Peer extends PeerConfig {
  id: string
  /** Whether the peer is a gateway, so that a delivery to it needs a receipt. */
  gateway: boolean
  /** Whether our own card vouches for the peer, which makes it one of our own hubs. */
  vouched: boolean
  /** Set if it is a member that the federation's directory no longer lists. */
  removed?: true
  bus?: PeerTerms['bus']
}

/** Whether the gateway delivers to the peer through a link, and does not wait for the peer to open a socket. */
export function hasDeliveryLink(peer: Peer | undefined): boolean {
  return peer?.links.some(({ delivers }) => delivers) ?? false
}

export interface PublicWitness extends NoteKey {
  url: string
  verifierKey: string
}

/** The default of `peer_bytes` is not here, because it is half of `store_bytes`. */
const DEFAULT_LIMITS = {
  store_bytes: 64 * 2 ** 30,
  file_bytes: 16 * 2 ** 30,
  uploads: 16,
  refusals_per_second: 100,
  calls: 256,
  sockets: 2048,
  subscription_names: 2048,
  queues: 64,
  waiting_pulls: 1024,
  leases: 10_000,
}

export type Limits = typeof DEFAULT_LIMITS & { peer_bytes: number }

interface SetupOptions {
  /** The most that the runtime can store, if it has a limit. */
  storeCeiling?: number
  /** The signed documents in the folder. They have not been checked. */
  documents?: SignedDocument[]
  removed?: string[]
  /** The hash of the folder's cards. The terms keep it when newer cards arrive, because those get their own ledger entries. */
  cardsHash?: string
}

/** A reader of a signed note must accept 16 signatures. One is by the current key. */
const MAX_WITNESSED_KEYS = 15

/** A configuration with its cards and secrets, checked as a whole. A reload replaces it; it never changes. */
export class Setup {
  readonly id: string
  readonly peers: Map<string, Peer>
  /** The public witnesses, by the names of their keys. */
  readonly witnesses = new Map<string, PublicWitness>()
  readonly documents: SignedDocument[]
  /** The members that have been removed from the directory. */
  readonly removed: string[]
  readonly terms: Terms
  readonly termsHash: string
  readonly adminTokenHash?: string
  readonly readOnlyTokenHash?: string
  /** By the hashes of their tokens. */
  readonly operators: Map<string, NamedOperator>
  readonly storeKey?: StoreKey
  readonly #limits = new Map<Peer | undefined, Limits>()
  /** The last signer is cached, because all requests in one commit ask for it with the same `now`. */
  #latest?: { now: number; signer: Signer }
  #hash?: string
  readonly #tokenHolders = new Map<string, Peer>()

  constructor(
    readonly config: Config,
    readonly trust: Trust,
    private readonly secrets: {
      keys: PrivateKey[]
      adminToken?: string
      readOnlyToken?: string
      encryptedKeyFile?: string
      storeKey?: StoreKey
    },
    /** When the setup was read. This time decides which keys are still live. */
    private readonly readAt: number,
    private readonly options: SetupOptions = {},
  ) {
    this.id = config.id
    this.documents = options.documents ?? []
    this.removed = options.removed ?? []
    if (config.rotate_every && config.store)
      throw invalidField(
        'rotate_every',
        'cannot be used with replicas, which each need the new private key. Schedule `stampgate key rotate` where you keep their folder.',
      )
    if (!trust.card(this.id))
      throw invalidField('id', `is ${this.id}, which has no card in keys/. Put its card back, or correct the id.`)
    this.storeKey = secrets.storeKey
    this.adminTokenHash = secrets.adminToken ? sha256(secrets.adminToken) : undefined
    this.readOnlyTokenHash = secrets.readOnlyToken ? sha256(secrets.readOnlyToken) : undefined
    this.peers = new Map(Object.entries(config.peers).map(([id, peer]) => [id, this.#readPeer(id, peer)]))
    this.operators = operatorsByToken(config.operators ?? {}, (hash) => this.#nameOfToken(hash))
    refuseOverlaps(this.id, trust, this.peers, config.allow_overlap)
    for (const [index, witness] of config.witnesses.entries()) this.#addWitness(witness, index)
    this.terms = {
      peers: [...this.peers.values()].map(termsOf),
      routes: config.routes.map((route, index) => this.#readRoute(route, index)),
      retention_seconds: config.retention,
      edge_residency: config.edge_residency,
      cards_sha256: options.cardsHash ?? sha256(canonical(trust.cards.toSorted((a, b) => (a.id < b.id ? -1 : 1)))),
    }
    this.termsHash = sha256(canonical(this.terms))
  }

  /**
   * A hash of everything that replicas must agree on: the terms, tokens, URLs and limits. Listen addresses may differ.
   */
  get hash(): string {
    if (this.#hash) return this.#hash
    const { peers, limits, witnesses, federation, operators, operator_login } = this.config
    const settings = Object.entries(peers).map(([id, peer]) => ({ ...peer, id, links: undefined }))
    this.#hash = sha256(
      canonical({ terms: this.termsHash, settings, limits, witnesses, federation, operators, operator_login }),
    )
    return this.#hash
  }

  /** The latest version of this gateway's own cards that is in the folder. */
  get ownDocument(): SignedDocument | undefined {
    return this.documents.find(({ type, id }) => type === 'cards' && id === this.id)
  }

  /**
   * The keys that sign a checkpoint for a public witness, in addition to the current key. Such a witness accepts only the
   * first key that it was given for a ledger. So these are the oldest keys in secrets/, with the revoked keys last.
   */
  get witnessedKeys(): PrivateKey[] {
    return this.trust
      .keys(this.id)
      .toSorted(
        (a, b) => Number(a.revokedAt !== undefined) - Number(b.revokedAt !== undefined) || a.notBefore - b.notBefore,
      )
      .flatMap(({ id }) => this.secrets.keys.find(({ keyId }) => keyId === id) ?? [])
      .slice(0, MAX_WITNESSED_KEYS)
  }

  /** This setup with newer cards, and with these members cut off. Throws if the cards do not fit the settings. */
  with(trust: Trust, removed: string[], now: number): Setup {
    const cardsHash = this.terms.cards_sha256
    return new Setup(this.config, trust, this.secrets, now, { ...this.options, removed, cardsHash })
  }

  peer(id: string): Peer {
    const peer = this.peers.get(id)
    if (peer) return peer
    throw new Refusal('peer-removed', `${id} is no longer a peer of this gateway. Ask its operator why.`)
  }

  /** Throws a retryable refusal while none of our keys is current, so that senders keep their envelopes. */
  signer(now: number): Signer {
    if (this.#latest?.now === now) return this.#latest.signer
    const signer = attempt(() => currentSigner(this.id, this.secrets.keys, this.trust, now))
    if (!(signer instanceof Refusal)) {
      this.#latest = { now, signer }
      return signer
    }
    const file = this.secrets.encryptedKeyFile
    throw new Refusal(signer.code, file ? encryptedKeyAdvice(file) : signer.message, { retryAfter: 30 })
  }

  /** The lookup is by hash, so its timing does not reveal how much of a guessed token is right. */
  holderOf(token: string): Peer | undefined {
    return this.#tokenHolders.get(sha256(token))
  }

  limits(peer?: Peer): Limits {
    return ensure(this.#limits, peer, () => {
      const limits = { ...DEFAULT_LIMITS, ...this.config.limits, ...peer?.limits }
      const store_bytes = Math.min(limits.store_bytes, this.options.storeCeiling ?? limits.store_bytes)
      return { peer_bytes: store_bytes / 2, ...limits, store_bytes }
    })
  }

  #nameOfToken(hash: string): string | undefined {
    if (hash === this.adminTokenHash) return 'admin.token'
    return hash === this.readOnlyTokenHash ? 'readonly.token' : this.#tokenHolders.get(hash)?.id
  }

  #readPeer(id: string, config: PeerConfig): Peer {
    const bad = (setting: string, problem: string): Refusal => invalidField(`peers."${id}"${setting}`, problem)
    if (id === this.id) throw bad('', 'is this gateway itself. Remove it.')
    const card = this.trust.card(id)
    const stray = this.trust.liveKeys(id, this.readAt).find((key) => !isInside(key.location, config.location))
    if (stray)
      throw bad(
        '.location',
        `is ${config.location}, but its key ${stray.id} is bound to ${stray.location}. Make them agree.`,
      )
    checkLabels(config.labels, `peers."${id}".labels`)

    const { links } = config
    const vouched = this.trust.vouches(this.id, id)
    const link = links.find(({ reachesGateway }) => reachesGateway)
    if (link && !card)
      throw bad(`.${link.setting}`, `needs the card of ${id}, to check what it signs. Put that card in keys/.`)
    const [way, second] = links.filter(({ delivers }) => delivers)
    if (second) throw bad(`.${second.setting}`, `cannot be combined with ${way?.setting}. Keep one way of delivery.`)
    for (const kind of links) {
      const problem = kind.problem?.(config, { self: this.id, hasCard: card !== undefined, vouched })
      if (problem) throw bad(`.${kind.setting}`, problem)
    }

    const gateway = config.gateway ?? (link !== undefined || (this.trust.isGatewayCard(id) && !vouched && !way))
    const removed = this.removed.includes(id) || undefined
    const peer = { ...config, id, gateway, vouched, removed, bus: way?.bus?.(config) }
    if (config.token_sha256) {
      const other = this.#tokenHolders.get(config.token_sha256)
      if (other) throw bad('.token_sha256', `is also that of ${other.id}. Give each its own, with \`stampgate token\`.`)
      this.#tokenHolders.set(config.token_sha256, peer)
    }
    return peer
  }

  #addWitness({ url, key: verifierKey }: Config['witnesses'][number], index: number): void {
    const { name, ...key } = readWitnessKey(verifierKey) as NoteKey & { name: string }
    if (this.witnesses.has(name) || this.trust.card(name) || this.peers.has(name))
      throw invalidField(`witnesses.${index}.key`, `is named ${name}, as a peer or another witness is. Remove it.`)
    this.witnesses.set(name, { ...key, url, verifierKey })
  }

  #readRoute(route: Config['routes'][number], index: number): Terms['routes'][number] {
    for (const end of ['from', 'to'] as const) {
      if (this.peers.has(route[end])) continue
      const advice = didYouMean(route[end], [...this.peers.keys()]) ?? 'Add it first, with `stampgate peer add`.'
      throw invalidField(`routes.${index}.${end}`, `is ${route[end]}, which is not a peer. ${advice}`)
    }
    if (route.from === route.to)
      throw invalidField(
        `routes.${index}.to`,
        'is the same as from, and an envelope never returns to a holder. Name another peer.',
      )
    const { carries, setting } = this.peer(route.to).links.find(({ delivers }) => delivers) ?? {}
    if (carries && (carries === 'calls') !== Boolean(route.calls))
      throw invalidField(
        `routes.${index}.to`,
        route.calls
          ? `is ${route.to}, whose ${setting} cannot answer a call. Give a peer with a service, or one that subscribes.`
          : `is ${route.to}, a service, which takes only calls. Set calls = true; for \`route add\`, pass --calls.`,
      )
    if ((route.paths || route.tools) && !route.calls)
      throw invalidField(
        `routes.${index}.${route.paths ? 'paths' : 'tools'}`,
        'is only for calls. Set calls = true; for `route add`, pass --calls.',
      )
    if ((route.resources ?? route.prompts) !== undefined && !route.tools)
      throw invalidField(
        `routes.${index}.${route.resources === undefined ? 'prompts' : 'resources'}`,
        'is only for a route that has tools. Without tools, a route opens everything.',
      )
    const origins = route.origins ?? [route.from, ...(this.trust.card(route.from)?.vouches_for ?? [])]
    return {
      ...route,
      origins,
      calls: route.calls || undefined,
      resources: route.resources || undefined,
      prompts: route.prompts || undefined,
    }
  }
}

function termsOf({ id, location, clearance, model, gateway, removed, bus, labels }: Peer): PeerTerms {
  return { id, location, clearance, model, gateway, removed, bus, labels }
}

export function peerNamed({ peers }: Setup, id: string): Peer {
  const peer = peers.get(id.trim().toLowerCase())
  if (peer) return peer
  throw new Refusal(
    'invalid-field',
    `${id} is not a peer. ${peers.size > 0 ? `The peers are ${[...peers.keys()].join(', ')}.` : 'Add it first.'}`,
  )
}
