// Seeds that once found a fault, and deliberate harm that the simulator must catch.
import { beforeAll, expect, test } from 'vitest'
import { simulator } from '../support/simulator.js'

const { build, simulate } = simulator('rare')
beforeAll(build)

/** Each seed was chosen for what it does without roots, which add actions and so change the whole run. */
function sabotaged(seed, sabotage) {
  const without = sabotage === 'stolen-root' ? [] : ['--without', 'roots,directory']
  return simulate('--seed', String(seed), '--sabotage', sabotage, ...without)
}

const ledgersIn = (output) => output.match(/^Ledger of .*/gm)

test('seeds that lead into rare cases keep every promise', async () => {
  const seeds = [
    10281, // A gateway with a new store must see its old checkpoint before the partner cosigns the new one.
    10325, // An erasure is confirmed before a restore is noticed, and must be passed on afterwards.
    10342, // A subscriber reconnects during a stale read, and must still get its notice.
    20331, // A route is removed while a request is at its service.
    20619, // A gateway has a new store, and loses a route before it is asked to erase.
    20732, // Two shards record one request at different entry numbers.
    21059, // A puller's refusal is lost, and its cause is fixed before the next envelope comes.
    21094, // A restored sender queues envelopes again for a restored receiver, behind a newer one.
    21154, // A gateway starts with a new store just after its clock was set back.
    21253, // A restored gateway has forgotten two erased envelopes with one digest.
    41497, // A puller loses its store again while the search for its first loss is still open.
    50671, // A hub asks a restored gateway to erase a digest that belongs to another publisher.
  ]
  const { output } = await simulate(
    '--seeds',
    seeds.join(','),
    '--without',
    'queues,webhook-keys,webhook-attempts,streams,subjects,files,roots,directory,unwritable-journal',
  )
  expect(output).toMatch(new RegExp(`^${seeds.length} of ${seeds.length} seeds passed`))
})

test.each([
  ['a file does not overtake the envelopes that wait after a restore', '110023', '--with', 'files'],
  [
    "hubs are told of an erasure that is asked for just as a partner's history arrives",
    '150715',
    '--without',
    'unwritable-journal',
  ],
  ['a download that meets an erasure at another replica does not report damage', '160652'],
  [
    'an envelope that was set aside behind a file does not overtake it when the partner loses it',
    '160933',
    '--without',
    'unwritable-journal',
  ],
  ['a subscriber gets an envelope that a worker acknowledges during the wait after a restore', '182509'],
  ['a process that is frozen twice gets its frames in order', '182293'],
  ['an envelope behind an erased file does not overtake one that was before that file', '184847'],
  ['a part that waits for a slow greeting is not sent once its file has been erased', '187478'],
  ['the audit of a period does not blame a gateway whose ledger is ahead of its clock', '186501'],
  ['the audit orders the entries of a lost store and of a new one that have the same date', '201079'],
  ["a journal that catches up does not put a partner's later request on the operator's erasure", '221107'],
  ['a file is not offered again once an earlier file that the partner has lost has taken its place', '231886'],
  ['a partner gets signed cards although another replica answers the swap than sent the greeting', '240584'],
  ['a hub is told of an erasure although its route was dropped before the gateway noticed its loss', '261228'],
])('%s', async (_, seed, ...options) => {
  expect((await simulate('--seeds', seed, ...options)).output).toMatch(/^1 of 1 seeds passed/)
})

test('a seed gives the same ledgers in another process, and after another seed', async () => {
  const features = [
    '--with',
    'queues,sealing,calls,call,streams,replicas,crash,restore,failover,lossy-network',
    '--verbose',
  ]
  const alone = ledgersIn((await simulate('--seeds', '21', ...features)).output)
  const both = ledgersIn((await simulate('--seeds', '22,21', ...features)).output)
  expect(alone.length).toBeGreaterThanOrEqual(3)
  expect(both.slice(-alone.length)).toEqual(alone)
  expect(both[0]).not.toEqual(alone[0])
})

test.each([
  ['leak', 7, 'Nothing crosses unchecked'],
  ['lying-disk', 5, 'Accepted means durable'],
  ['stolen-root', 13, 'Nothing crosses unchecked: .* that its owner never made'],
  ['no-scrub', 5, 'Content is erased on time'],
  ['lying-bucket', 5, 'Accepted means durable'],
  ['hoarding-bucket', 5, 'Content is erased on time: the bucket'],
  ['swallowed-notices', 5, 'Erased stays erased'],
  ['wrong-person', 5, 'Erased stays erased: .* was told to erase \\w+:'],
  ['retrying-proxy', 5, 'A call runs at most once'],
  ['ending-proxy', 9, 'A call runs at most once: .* broke off, and looked complete'],
  ['repeating-proxy', 6, 'A call runs at most once: .* missing, repeated or out of order'],
  ['swapped-tokens', 5, 'Every decision leaves evidence: .* names bob wrongly'],
  ['acking-proxy', 4, 'Accepted means durable: .* never got'],
  ['short-leases', 5, 'Accepted means durable: .* while its lease of envelope \\d+ was live'],
])('it catches the sabotage %s', async (sabotage, seed, violation) => {
  const { code, output } = await sabotaged(seed, sabotage)
  expect(output).toMatch(new RegExp(`^Seed ${seed} FAILED\\. ${violation}`, 'm'))
  expect(output).toMatch(/^ +\d+\.\d{3} {2}.* envelope \d+/m)
  expect(code).toBe(1)
})

test('it catches a queue and a webhook that have more attempts than their limit', async () => {
  const { code, output } = await sabotaged(4, 'endless-attempts')
  expect(output).toMatch(/pool\/jobs was leased envelope \d+ more than \d time/)
  expect(output).toMatch(/hook was sent envelope \d+ again after \d failed attempt/)
  expect(code).toBe(1)
})

test('a range of seeds goes on past a failure', async () => {
  const { code, output } = await simulate('--seeds', '5-6', '--sabotage', 'retrying-proxy')
  expect(output.match(/^Seed \d+ FAILED/gm)).toHaveLength(2)
  expect(output).toMatch(/^0 of 2 seeds passed.*\nSimulated days: .*\nFaults: /m)
  expect(code).toBe(1)
})
