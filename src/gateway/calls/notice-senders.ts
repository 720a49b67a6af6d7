// Sends a partner the notices about its calls and ours: that a call has failed, and how much of a reply has been read.

import type { Stream } from '../../store/records.js'
import { isRequest } from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import { forgetFailures } from '../commit/call-state.js'
import type { ShardContext } from '../context.js'
import type { Sender } from '../delivery/scheduler.js'
import type { PartnerApi } from '../partner/api.js'

type Partner = () => Pick<PartnerApi, 'fail' | 'read'> | undefined

export function callNoticeSenders(context: ShardContext, peer: string, partner: Partner): Sender<string>[] {
  return [failureSender(context, peer, partner), readSender(context, peer, partner)]
}

function failureSender({ writer, clock }: ShardContext, peer: string, partner: Partner): Sender<string> {
  const due = (): NonNullable<PeerState['failures']> => {
    const { failures = [], calls = [] } = writer.peer(peer)
    return failures.filter(({ behind = 0 }) => !calls.includes(behind))
  }
  return {
    type: 'call',
    keys: () => (due().length > 0 && partner() ? [peer] : []),
    async send() {
      const [failures, to] = [due(), partner()]
      if (!to) return 'done'
      const awaited = failures.flatMap(({ until, behind: _, ...notice }) => (until > clock.now() ? notice : []))
      if (awaited.length > 0) await to.fail({ failures: awaited })
      await writer.submit((tx) => forgetFailures(tx, peer, failures))
      return 'done'
    },
  }
}

/** What has been sent is not stored. A new sender, or a new socket, repeats every count. */
function readSender({ writer, store }: ShardContext, peer: string, partner: Partner): Sender<string> {
  let told = new Map<number, number>()
  const counts = (): Map<number, number> => {
    const found = new Map<number, number>()
    for (const { streams } of writer.peers.values())
      for (const id in streams) {
        const { to, read } = streams[Number(id)] as Stream
        if (to === peer && read > 0) found.set(Number(id), read)
      }
    return found
  }
  const untold = (all: Map<number, number>): number[] => [...all.keys()].filter((id) => told.get(id) !== all.get(id))
  return {
    type: 'call',
    keys: () => (untold(counts()).length > 0 && partner() ? [peer] : []),
    hurry: () => {
      told = new Map()
    },
    async send() {
      const [all, before] = [counts(), told]
      const requests = (await store.records(untold(all))).filter(isRequest)
      const to = partner()
      await to?.read({ reads: requests.map(({ id, digest, topic }) => ({ digest, topic, read: all.get(id) ?? 0 })) })
      if (to && told === before) told = all
      return 'done'
    },
  }
}
