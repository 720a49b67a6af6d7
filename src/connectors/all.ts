// A connector that needs Node goes in this list instead, which a Worker's bundle never imports.
import type { Connector } from '../gateway/links/connector.js'
import { nats } from './nats/connector.js'
import { PORTABLE_CONNECTORS } from './portable.js'

export const CONNECTORS: Connector[] = [...PORTABLE_CONNECTORS, nats]
