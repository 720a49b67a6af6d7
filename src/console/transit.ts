// The tables of files and of streamed replies that are on their way.
import { groupBy, sum } from '../base/collections.js'
import { type Context, type Html, name, section, size, table } from './html.js'

export function files({ status }: Context): Html | false {
  const rows = status.peers.flatMap(({ id, files }) =>
    files ? { key: id, cells: [name(id), files.sending, files.receiving] } : [],
  )
  return rows.length > 0 && section('Files in transit', table(['Peer', '#Going to it', '#Coming from it'], rows))
}

export function streams({ shards, now }: Context): Html | false {
  const open = shards.flatMap(({ peers }) =>
    [...peers].flatMap(([caller, { streams = {}, asking = {} }]) =>
      Object.entries(streams).flatMap(([id, stream]) => ((asking[Number(id)] ?? 0) > now ? { caller, ...stream } : [])),
    ),
  )
  const rows = [...groupBy(open, ({ caller, to }) => `${caller} ${to}`)].map(([key, same]) => {
    const [pieces, bytes] = [sum(same.map((each) => each.pieces)), sum(same.map((each) => each.bytes))]
    return { key, cells: [...key.split(' ').map(name), same.length, pieces, size(bytes)] }
  })
  const heads = ['Caller', 'Reply comes from', '#Streams', '#Pieces so far', '#Size so far']
  return rows.length > 0 && section('Open streams', table(heads, rows))
}
