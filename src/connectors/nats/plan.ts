import { sha256 } from '#primitives'
import type { Setup } from '../../config/setup.js'
import type { ReadFile } from '../../gateway/links/connector.js'
import { type Access, accessFor } from './connection.js'
import { DIALECTS, routedTopics } from './dialect.js'
import type { NatsConfig } from './settings.js'

/** Everything that a bus is made from. When any of it changes, the bus is replaced. */
export interface BusPlan {
  peer: string
  config: NatsConfig
  access: Access
  /** What it listens on. */
  subjects: string[]
  /** The name of its JetStream consumer. */
  durable: string
}

/** Reads the files that the settings name, which may throw. */
export function planBus(setup: Setup, peer: string, config: NatsConfig, readFile: ReadFile): BusPlan {
  const topics = routedTopics(setup, peer)
  return {
    peer,
    config,
    access: accessFor(config, readFile),
    subjects: topics.length > 0 ? (config.subjects ?? DIALECTS[config.kind].subjects(topics)) : [],
    durable: `stampgate-${sha256(`${setup.id} ${peer}`).slice(0, 16)}`,
  }
}
