import { endpoint, exchange, linkFailureOf, withTimeout } from '../../client/http.js'
import type { ErasureAnswer, HubNotice } from '../../evidence/erasure.js'
import { referenceOf } from '../../evidence/erasure.js'
import type { CallContext } from '../../gateway/links/connector.js'
import { jwtFor } from '../credential.js'
import type { WebhookPlan } from './settings.js'
import { signatureHeaders } from './signature.js'

const NOTICE_TYPE = 'application/vnd.stampgate.erased+json'

export async function notifyWebhook(
  context: CallContext,
  plan: WebhookPlan,
  notices: HubNotice[],
  signal: AbortSignal,
): Promise<ErasureAnswer[]> {
  const answers: ErasureAnswer[] = []
  for (const notice of notices) {
    try {
      answers.push(await notifyOf(context, plan, notice, signal))
    } catch (error) {
      if (answers.length === 0) throw error
      break
    }
  }
  return answers
}

async function notifyOf(
  context: CallContext,
  { url, secrets }: WebhookPlan,
  notice: HubNotice,
  outer: AbortSignal,
): Promise<ErasureAnswer> {
  const [{ clock, network }, { digest, origin }] = [context, referenceOf(notice)]
  // A receiver that knows only of envelopes must not acknowledge the notice of a data subject, so that has its own path.
  const path = `/${'type' in notice ? 'erased-subjects' : 'erasures'}/${digest}`
  const body = JSON.stringify({ type: 'erased', ...notice })
  const headers = {
    // The notice needs its own id. Otherwise a receiver would drop it as a duplicate of the envelope.
    ...(await signatureHeaders(secrets, `erased-${digest}${origin ? `-${origin}` : ''}`, clock.now(), body)),
    authorization: `Bearer ${jwtFor(context)}`,
    'content-type': NOTICE_TYPE,
  }
  const ask = (signal: AbortSignal) =>
    exchange(network, endpoint(url, path), { method: 'DELETE', headers, body, signal }, 0)
  const answer = await withTimeout(ask, outer, clock)
  const { status } = answer
  if (status === 408 || status === 429 || (status > 501 && status < 505)) throw linkFailureOf(answer)
  // Any other failure counts as unsupported. That notice is then retried rarely, and blocks no other notice.
  return { digest, confirmations: [], code: status >= 200 && status < 300 ? undefined : 'erasure-unsupported' }
}
