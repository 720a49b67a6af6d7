// `npm run bench` runs every part. `npm run bench -- relay latency` runs those named.

import { cpus } from 'node:os'
import { calls, callsAgainstEarlier, callsBehindBacklog, callsMemory } from './calls.js'
import { subjectErasure, subjectRelay } from './data-subjects.js'
import { directory } from './directory.js'
import { besideFile, distantFile, files, largeFile, workerFiles } from './files.js'
import { longChain, overhead, pipeline } from './in-process.js'
import { jetStream } from './jetstream.js'
import { distance, latency } from './links.js'
import type { Figure } from './measure.js'
import { posts } from './posts.js'
import { queueJetStream } from './queue-jetstream.js'
import { queue, queueDepth, queueLatency, queueStuckKey } from './queues.js'
import { refusedMemory } from './refused.js'
import { disk, relay, sockets, worker } from './relay.js'
import { failover, postgres } from './replicas.js'
import { clear } from './rig.js'
import { fanOut, routes } from './routing.js'
import { scale, verifyChain } from './scale.js'
import { sealed } from './sealed.js'
import { largeReply, manyStreams, streamDelay } from './streams.js'
import { waits } from './waits.js'
import { proofs, witnessing } from './witnessing.js'
import { workerMemory } from './worker-memory.js'
import { workerRows } from './worker-rows.js'

const PARTS: Record<string, () => Promise<Figure[]>> = {
  pipeline,
  relay,
  jetstream: jetStream,
  posts,
  queue,
  'queue-jetstream': queueJetStream,
  'queue-stuck': queueStuckKey,
  'queue-depth': queueDepth,
  'queue-latency': queueLatency,
  files,
  'files-large': largeFile,
  'files-beside': besideFile,
  'files-distance': distantFile,
  'files-worker': workerFiles,
  sealed,
  witnessing,
  proofs,
  directory,
  disk,
  routes,
  'fan-out': fanOut,
  waits,
  refused: refusedMemory,
  worker,
  'worker-rows': workerRows,
  'worker-memory': workerMemory,
  latency,
  distance,
  calls,
  'calls-before': callsAgainstEarlier,
  'calls-backlog': callsBehindBacklog,
  'calls-memory': callsMemory,
  'stream-delay': streamDelay,
  'stream-many': manyStreams,
  'stream-large': largeReply,
  postgres,
  failover,
  chain: longChain,
  sockets,
  overhead,
  'subject-relay': subjectRelay,
  'subject-erasure': subjectErasure,
  scale,
  'verify-chain': verifyChain,
}

const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS)
console.log(
  `${cpus().length} × ${cpus()[0]?.model}, Node ${process.version}\n\n| Measure | Result | Target |\n|---|---|---|`,
)
for (const name of chosen) {
  const part = PARTS[name]
  if (!part) throw new Error(`There is no part ${name}. The parts are ${Object.keys(PARTS).join(', ')}.`)
  for (const [measure, result, target = '', met = true] of await part()) {
    console.log(`| ${measure} | ${result} | ${target}${met ? '' : ' (missed)'} |`)
    if (!met) process.exitCode = 1
  }
  await clear()
}
