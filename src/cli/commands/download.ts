import { existsSync, readFileSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { pipeline } from 'node:stream/promises'
import type { Command } from 'commander'
import { chunksOf } from '../../base/bytes.js'
import { Refusal } from '../../base/refusal.js'
import type { Received } from '../../client/delivery.js'
import { fileError, inFile, writeWhole } from '../../node/files.js'
import { savePayload } from '../../node/save-payload.js'
import { ageKeysOf, type ConnectFlags, checkOwnAgeKeys, connect, withAgeKeyFlag, withConnectFlags } from '../connect.js'
import { folderOf } from '../folder.js'
import { dropReporter, Progress } from '../progress.js'
import { plural, printError, withExample } from '../terminal.js'

interface DownloadFlags extends ConnectFlags {
  envelope?: string
  raw?: boolean
  force?: boolean
}

export function addDownload(program: Command): void {
  const command = program
    .command('download')
    .description('save the verified payload of an envelope that was released to you; run it again to resume')
    .argument('<digest>', "the envelope's digest")
    .argument('[file]', 'where to save it, or - for standard output; default: the digest')
    .option('--envelope <file>', 'save the envelope too, which verify-chain needs to confirm the file')
    .option('--raw', 'do not decrypt a sealed file; age and verify-chain need it in this form')
    .option('--force', 'replace a file that exists')
    .action(async (digest: string, named: string | undefined, flags: DownloadFlags) => {
      const folder = folderOf(command)
      await checkOwnAgeKeys(folder, flags)
      const received = await connect(folder, flags).client.get(digest)
      const file = named ?? received.digest
      if (file !== '-') checkTarget(file, flags)
      const opens = received.file && received.sealedFor && !flags.raw
      const ageKeys = opens ? requireKeys(ageKeysOf(folder, flags)) : undefined
      if (flags.envelope) saveEnvelope(received, flags.envelope, file, flags)
      if (file !== '-') return save(received, file, ageKeys)
      await pipeline(chunksOf(await received.open({ raw: flags.raw, onDrop: dropReporter() })), process.stdout, {
        end: false,
      })
    })
  withExample(withAgeKeyFlag(withConnectFlags(command)), 'stampgate download "$DIGEST" scan.dcm --envelope scan.json')
}

async function save(received: Received, file: string, ageKeys?: string): Promise<void> {
  const progress = new Progress('Downloading', received.file?.size)
  const { payloadType, name } = await savePayload(received, file, {
    ageKeys,
    onProgress: (bytes) => progress.show(bytes),
    onDrop: dropReporter(() => progress.clear()),
  })
    .catch((error: unknown) => Promise.reject(error instanceof Refusal ? error : fileError(file, error)))
    .finally(() => progress.clear())
  const called = name === undefined ? '' : `, which its publisher calls ${JSON.stringify(name)}`
  printError(`Saved ${file}: ${plural(statSync(file).size, 'byte')} of ${payloadType} from ${received.origin}${called}`)
}

function saveEnvelope({ envelope }: Received, file: string, payloadFile: string, flags: DownloadFlags): void {
  if (resolve(file) === resolve(payloadFile))
    throw new Refusal('invalid-field', '--envelope names the same file as the payload. Give each its own.')
  const json = Buffer.from(`${JSON.stringify(envelope)}\n`)
  // A run that resumes finds the envelope that the first run saved.
  if (existsSync(file) && statSync(file).size === json.length && inFile(file, () => readFileSync(file)).equals(json))
    return
  checkTarget(file, flags)
  writeWhole(file, json.toString(), 0o600)
}

function checkTarget(file: string, { force }: DownloadFlags): void {
  if (!existsSync(`${dirname(file)}/`))
    throw new Refusal('file-error', `There is no folder ${dirname(file)}. Make it first, or name another file.`)
  const stats = statSync(file, { throwIfNoEntry: false })
  if (stats && !stats.isFile())
    throw new Refusal('file-error', `${file} is not an ordinary file. Name a file, or - for standard output.`)
  if (stats && !force) throw new Refusal('file-error', `${file} exists. Name another file, or add --force.`)
}

function requireKeys(read?: () => string): string {
  if (read) return read()
  throw new Refusal('no-age-key', 'The file is sealed. Give your age key with --age-key, or save it sealed with --raw.')
}
