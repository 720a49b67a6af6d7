import { Command } from 'commander'
import { addBackup, addRestore } from './commands/backup.js'
import { addCall } from './commands/call.js'
import { addCard } from './commands/card.js'
import { addCheck } from './commands/check.js'
import { addClock } from './commands/clock.js'
import { addDemo } from './commands/demo.js'
import { addDiscard } from './commands/discard.js'
import { addDownload } from './commands/download.js'
import { addErase } from './commands/erase.js'
import { addFederation } from './commands/federation.js'
import { addHub } from './commands/hub.js'
import { addInit } from './commands/init.js'
import { addJoin } from './commands/join.js'
import { addKey } from './commands/key.js'
import { addLabel } from './commands/label.js'
import { addLedger } from './commands/ledger.js'
import { addMyelin } from './commands/myelin.js'
import { addOperator } from './commands/operator.js'
import { addPeer } from './commands/peer.js'
import { addPublish } from './commands/publish.js'
import { addQueue } from './commands/queue.js'
import { addRedrive } from './commands/redrive.js'
import { addRoute } from './commands/route.js'
import { addServe } from './commands/serve.js'
import { addStatus } from './commands/status.js'
import { addStore } from './commands/store.js'
import { addSubscribe } from './commands/subscribe.js'
import { addToken } from './commands/token.js'
import { addTrace } from './commands/trace.js'
import { addWorker } from './commands/worker.js'
import { VERSION } from './options.js'
import { withExample } from './terminal.js'

// Every start loads all of these modules, so each command imports the gateway or the audit only when it runs.
// `myelin` and `worker` are left out of the help, because only the readers of their own pages need them.
const GROUPS: Record<string, ((program: Command) => void)[]> = {
  'Start:': [addDemo, addInit, addServe, addCheck],
  'Connect:': [addCard, addJoin, addPeer, addRoute, addLabel, addToken, addKey, addHub, addMyelin, addFederation],
  'Use:': [addPublish, addSubscribe, addDownload, addCall],
  'Operate:': [
    addStatus,
    addTrace,
    addRedrive,
    addDiscard,
    addQueue,
    addErase,
    addLedger,
    addClock,
    addOperator,
    addBackup,
    addRestore,
    addStore,
    addWorker,
  ],
}

export function createProgram(): Command {
  const program = new Command('stampgate')
    .description('A gateway that verifies, signs and forwards envelopes between organisations.')
    .version(VERSION)
    .option('--dir <dir>', "the gateway's folder", '.')
    .configureHelp({ showGlobalOptions: true })
    .exitOverride()
  for (const [heading, commands] of Object.entries(GROUPS))
    for (const add of commands) add(program.commandsGroup(heading))
  return withExample(program, 'stampgate init --id acme.gateway --location DE')
}
