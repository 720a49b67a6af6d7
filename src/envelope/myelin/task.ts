// Works out whom a Myelin task is for. A task's subject names the receiver's principal. Other subjects name the
// sender's.
import type { Trust } from '../../chain/trust.js'
import type { Addressee } from '../message.js'
import { isTopic } from '../topic.js'
import type { MyelinEnvelope } from './schema.js'

/** `federated.<principal>[.<stack>].tasks[.<address>].<capability>` */
interface TaskSubject {
  principal: string
  stack?: string
  /** One assistant's `@` token, or `dead-letter`. */
  address?: string
  capability: string
}

const TASK_SUBJECT =
  /^federated\.(?<principal>[^.]+)(?:\.(?<stack>[^.]+))??\.tasks(?:\.(?<address>@[^.]+|dead-letter))?\.(?<capability>.+)$/
const CLASSED_DID = /^did:mf:(?:agent|stack|principal)\.([^.]+)(?:\.([^.]+))?/

/** Undefined if the envelope is not a task, or is an offer that names nobody. Signed members override the subject. */
export function addresseeOf(envelope: MyelinEnvelope, trust: Trust): Addressee | undefined {
  const { type, distribution_mode = 'offer', target_assistant: assistant } = envelope
  const asked = askedTaskSubject(envelope)
  if (!asked && !(assistant && (type.startsWith('tasks.') || distribution_mode !== 'offer'))) return undefined
  const signed = assistant && (CLASSED_DID.exec(assistant)?.[1] ?? trust.keys(assistant).at(-1)?.myelinPrincipal)
  return { principal: signed ?? asked?.principal, assistant }
}

/** The subject that the sender used, if it is plausible for this envelope. It is not signed. */
export function askedSubject({ extensions, sovereignty }: MyelinEnvelope): string | undefined {
  const asked = extensions?.subject
  const isSound = typeof asked === 'string' && asked.length <= 1024 && isTopic(asked)
  return isSound && asked.startsWith(`${sovereignty.classification}.`) ? asked : undefined
}

/** Whether the sender's subject is a task subject for this addressee, a task subject for someone else, or neither. */
export function subjectFit(envelope: MyelinEnvelope, addressee: Addressee): 'fits' | 'misaddressed' | 'no-task' {
  const asked = askedTaskSubject(envelope)
  if (!asked) return 'no-task'
  const { stack = asked.stack, address } = placeOf(addressee)
  const fits =
    asked.principal === addressee.principal &&
    (asked.stack ?? stack) === stack &&
    !(address && asked.address?.startsWith('@') && asked.address !== address)
  return fits ? 'fits' : 'misaddressed'
}

/** The subject to deliver a task on. It is the sender's subject, corrected wherever it contradicts a signed member. */
export function taskSubject(envelope: MyelinEnvelope, addressee: Addressee): string | undefined {
  const { type, sovereignty } = envelope
  const { principal } = addressee
  if (!principal || !type.startsWith('tasks.') || sovereignty.classification !== 'federated') return undefined
  const asked = askedTaskSubject(envelope)
  const signed = { stack: asked?.principal === principal ? asked.stack : undefined, ...placeOf(addressee) }
  const { stack, address } = asked && subjectFit(envelope, addressee) === 'fits' ? asked : signed
  const capability = type.slice('tasks.'.length)
  const narrower = asked?.capability.startsWith(`${capability}.`) ? asked.capability : capability
  // Correcting the subject must not turn a dead letter back into a live task.
  const slot = asked?.address === 'dead-letter' && !capability.startsWith('dead-letter.') ? asked.address : address
  const tail = capability.startsWith('dead-letter.') ? [capability] : [slot, narrower]
  return ['federated', principal, stack, 'tasks', ...tail].filter(Boolean).join('.')
}

function askedTaskSubject(envelope: MyelinEnvelope): TaskSubject | undefined {
  const asked = askedSubject(envelope) ?? ''
  // A stack may be named `tasks`.
  if (!envelope.type.startsWith('tasks.') && asked.split('.').slice(3).join('.') === envelope.type) return undefined
  return TASK_SUBJECT.exec(asked)?.groups as TaskSubject | undefined
}

function placeOf({ assistant }: Addressee): Pick<TaskSubject, 'stack' | 'address'> {
  if (!assistant) return {}
  const stack = CLASSED_DID.exec(assistant)?.[2]
  return { ...(stack && { stack }), address: `@${assistant.replaceAll(':', '-').replaceAll('.', '--')}` }
}
