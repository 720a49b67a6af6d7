import { type Command, Option } from 'commander'
import { sha256 } from '#primitives'
import { invalidField, Refusal } from '../../base/refusal.js'
import { operatorName, ROLES, type Role } from '../../config/operators.js'
import { randomToken } from '../../node/config-change.js'
import { Change } from '../change.js'
import { folderOf } from '../folder.js'
import { print, printError, withExample } from '../terminal.js'

const EXAMPLE = 'stampgate operator add alice --role operator'

export function addOperator(program: Command): void {
  const group = withExample(program.command('operator').description('give each operator a token of their own'), EXAMPLE)

  const add = withExample(group.command('add'), EXAMPLE)
    .description('print a token for a person, whose name the ledger then records')
    .argument('<name>')
    .addOption(
      new Option('--role <role>', 'a viewer can watch, an auditor can also export, and an operator can do everything')
        .choices(ROLES)
        .makeOptionMandatory(),
    )
    .action(async (typed: string, { role }: { role: Role }) => {
      const [change, name, token] = [new Change(folderOf(add)), nameIn(typed), randomToken()]
      if (Object.hasOwn(change.folder.config().operators ?? {}, name))
        throw new Refusal('id-conflict', `${name} has a token already. To replace it, remove ${name} first.`)
      change.toml.append(`[operators."${name}"]`, { role, token_sha256: sha256(token) })
      // The gateway may have the token even if the reload fails, and nothing else could show it again.
      change.preview()
      print(token)
      await change.apply()
      printError(`Give this token to ${name}, for the console and STAMPGATE_ADMIN_TOKEN. No copy is kept.`)
    })

  const remove = withExample(group.command('remove'), 'stampgate operator remove alice')
    .description("end a person's access; the ledger keeps the name on what they did")
    .argument('<name>')
    .action(async (typed: string) => {
      const [change, name] = [new Change(folderOf(remove)), nameIn(typed)]
      if (!Object.hasOwn(change.folder.config().operators ?? {}, name))
        throw new Refusal('not-found', `There is no operator ${name}. \`stampgate operator list\` shows the names.`)
      change.toml.removeNamed('operators', name)
      await change.apply()
      print(`Removed ${name}.`)
    })

  const list = withExample(group.command('list'), 'stampgate operator list')
    .description('show who has access, and with which role')
    .action(() => {
      const { operators = {}, operator_login: login } = folderOf(list).config()
      const byLogin = ROLES.flatMap((role) =>
        (login?.roles[role] ?? []).map((value) => `${login?.roles_claim} ${value} at ${login?.issuer}: ${role}`),
      )
      const lines = [...Object.entries(operators).map(([name, { role }]) => `${name}: ${role}`), ...byLogin]
      print(...(lines.length > 0 ? lines : [`No operator has a name yet. Add one: ${EXAMPLE}`]))
    })
}

function nameIn(typed: string): string {
  const { data, error } = operatorName.safeParse(typed)
  if (error) throw invalidField('name', error.issues[0]?.message as string)
  return data
}
