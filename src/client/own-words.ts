// A partner's error text may quote content, or say anything at all. So links log and show these fixed messages instead.
import { foreignCode } from '../base/codes.js'
import { Refusal } from '../base/refusal.js'

const CODE = /^(?=.{1,48}$)[a-z]+(-[a-z]+){0,5}$/

const MEANINGS = new Map([
  ['unauthenticated', 'It does not accept our key. Check the URL and both clocks, and send it our newest card.'],
  ['key-revoked', 'Its copy of our card says that our key is revoked. Send it our newest card.'],
  [
    'key-not-valid',
    'Its copy of our card says that our key is not current. Send it our newest card, and check both clocks.',
  ],
  ['unknown-key', 'It does not know our key. Send it our newest card.'],
  ['peer-removed', 'It no longer has us as a peer. Ask its operator why.'],
  ['member-removed', "Its directory no longer lists us. Ask the directory's signer why."],
  ['forbidden', 'It does not allow this request. Ask its operator why.'],
  ['receipt-invalid', 'It does not accept our receipt. Exchange cards again.'],
  ['not-found', 'It has no such endpoint. Check the URL.'],
  ['invalid-field', 'It does not accept a parameter of the request. Check that the URL has no query.'],
  ['unknown-cursor', 'It does not recognise the cursor from which we resume. Ask whether its store was replaced.'],
  ['batch-too-large', 'It takes only smaller batches.'],
  ['out-of-order', 'A batch reached it ahead of an earlier one.'],
  ['store-full', 'Its store is full. Tell its operator.'],
  ['peer-store-full', 'It holds as much of our content as it allows. Ask its operator to raise peer_bytes.'],
  ['store-unavailable', 'It cannot write to its store. Tell its operator.'],
  ['too-many-refusals', 'It has refused too many of our envelopes. See what is parked.'],
  ['too-many-calls', 'It has too many of our requests in progress.'],
  ['too-many-sockets', 'It has too many of our sockets open.'],
  ['too-many-uploads', 'It is taking too many of our files at once.'],
  ['files-unavailable', 'It cannot use its bucket of files. Tell its operator.'],
  ['unknown-upload', 'It has dropped a partly transferred file, so the transfer starts again.'],
  ['too-many-names', 'It keeps too many of our subscription names.'],
  ['clock-behind', 'Its clock is behind its ledger. Tell its operator.'],
  ['clock-ahead', 'Its clock has jumped, and is not confirmed. Tell its operator.'],
  ['store-missing', 'Its store has been removed. Tell its operator.'],
  ['store-damaged', 'Its store is damaged. Tell its operator.'],
  ['upgrading', 'It is upgrading its store.'],
  ['key-retired', 'Its copy of our card says that our key is not current. Send it our newest card.'],
  ['no-signing-key', 'It has no current key to sign with. Tell its operator.'],
  ['misconfigured', 'Its settings are at fault. Tell its operator.'],
  ['internal', 'It failed, and its own log says why.'],
  ['timeout', 'It gave up waiting for us.'],
  ['busy', 'It is busy.'],
  ['stopping', 'It is stopping.'],
])

/** Describes a partner's refusal. Only its code is kept, and only if that is a few plain words. */
export function inOwnWords(code: string, retryAfter?: number): Refusal {
  const meaning = MEANINGS.get(code) ?? 'Run `stampgate check` to see its reason.'
  return new Refusal(CODE.test(code) ? foreignCode(code) : 'refused', `The partner refused the request. ${meaning}`, {
    retryAfter,
  })
}
