// The connectors that run on every runtime. To add one, give it a folder here and a place in this list.

import type { Connector } from '../gateway/links/connector.js'
import { pull } from './pull/connector.js'
import { push } from './push/connector.js'
import { service } from './service/connector.js'
import { webhook } from './webhook/connector.js'

export const PORTABLE_CONNECTORS: Connector[] = [push, pull, webhook, service]
