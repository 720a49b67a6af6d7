// What operators do in seeds that have data subjects: they erase their own people, and try to erase those of others.
import { requestIdOf, signSubjectRequest } from '../../src/evidence/subject-request.js'
import { checkRequest } from '../checks/people.js'
import { askToErase, ownerOf } from '../model/people.js'
import { type Action, type Scene, someTime } from './action.js'
import { postAs } from './dishonest.js'

export const PEOPLE_WORKLOAD: Record<string, Action> = { 'erase-person': { weight: 4, run: erasePerson } }

export const PEOPLE_DISHONESTY: Record<string, Action> = { 'erase-stranger': { weight: 2, run: eraseStranger } }

const ERASE = '/admin/data-subjects/erase'

async function erasePerson(scene: Scene): Promise<void> {
  const { world } = scene
  const { history, random } = world
  if (random.chance(0.5)) await scene.stir()
  const person = recentPerson(scene, () => true)
  if (!person) return
  const erasure = askToErase(history, person)
  const gateway = world.gateway(erasure.gateway)
  const body = JSON.stringify({ data_subject: random.pick([person, ` ${person.toLowerCase()}\u200b`]), force: true })
  history.tell(`the operator of ${gateway.id} asks to erase ${person}`)
  for (; !erasure.id; await world.sleep(erasure.id ? 0 : 1500)) {
    erasure.attempts++
    const answer = await gateway.admin('POST', ERASE, { body })
    if (answer.status === 200) erasure.id = JSON.parse(answer.body.toString()).request?.request_id
  }
  erasure.doneAt = history.now()
  history.tell(`${gateway.id} has erased ${person}, in request ${erasure.id}`)
  for (const { erasedAt } of erasure.covers) if (!erasedAt.has(gateway.id)) erasedAt.set(gateway.id, erasure.doneAt)
  await world.sleep(someTime(world) / 4)
  await checkRequest(world, erasure)
}

/** It asks its own gateway, and then a partner: in its own name, in the owner's name, and with a request for another id. */
async function eraseStranger(scene: Scene): Promise<void> {
  const { world, gateway } = scene
  const data_subject = recentPerson(scene, (person) => ownerOf(person) !== gateway.id)
  if (!data_subject) return
  const partner = world.random.pick(world.partnersOf(gateway)).id
  world.inject('erase-stranger', `${gateway.id} asks ${partner} to erase ${data_subject}, with no right to`)
  const { status } = await gateway.admin('POST', ERASE, { body: JSON.stringify({ data_subject, force: true }) })
  if (status === 200) world.history.violate(5, `${gateway.id} let its operator erase ${data_subject}`)
  const requestBy = (by: string, signedFor: string): object => {
    const [until, salt] = [new Date().toISOString(), '0'.repeat(32)]
    const digest = requestIdOf({ by, until }, { data_subject: signedFor, salt })
    const signed = signSubjectRequest({ digest, until }, world.keys.signer(gateway.id), Date.now())
    return { subject_request: { ...signed, by }, data_subject, salt }
  }
  const requests = (): object[] => [
    requestBy(gateway.id, data_subject),
    requestBy(ownerOf(data_subject), data_subject),
    requestBy(gateway.id, data_subject.replace(/^\w+/, gateway.id.replace('.gateway', ''))),
  ]
  await postAs(world, gateway, partner, '/v1/erasures', () => JSON.stringify({ requests: requests() }))
}

/** Someone in newer envelopes is likelier, since those may be in flight. */
function recentPerson({ world, gateway }: Scene, isWanted: (person: string) => boolean): string | undefined {
  const near = world.history.envelopes.filter(({ flow }) => flow.way.includes(gateway.id))
  const people = near.flatMap((message) => message.people).filter(isWanted)
  return people.at(-1 - Math.floor(people.length * world.random.fraction() ** 2))
}
