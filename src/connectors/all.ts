// All connectors. Add a connector here if it needs Node, because a Worker's bundle never imports this file.
import type { Connector } from '../gateway/links/connector.js'
import { nats } from './nats/connector.js'
import { PORTABLE_CONNECTORS } from './portable.js'

export const CONNECTORS: Connector[] = [...PORTABLE_CONNECTORS, nats]
