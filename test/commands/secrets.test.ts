// A secret that is there but cannot be used is not called missing.
import { createPrivateKey } from 'node:crypto'
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { initHub } from '../../src/cli/commands/hub.js'
import { init } from '../../src/cli/commands/init.js'
import { Folder } from '../../src/node/folder.js'
import { readPrivateKeys } from '../../src/node/index.js'
import { mockServer, scratch, stampgate } from '../support/environment.js'

async function gatewayFolder() {
  const folder = new Folder(scratch())
  await init(folder, { id: 'acme.gateway', location: 'DE', listen: '127.0.0.1:0' })
  return folder
}

const refusingServer = () => mockServer((_request, _body, response) => response.writeHead(400).end())

function encryptKeyIn({ secretsDir }) {
  const name = readdirSync(secretsDir).find((each) => each.endsWith('.pem'))
  const options = { type: 'pkcs8', format: 'pem', cipher: 'aes-256-cbc', passphrase: 'secret' }
  const pem = createPrivateKey(readFileSync(join(secretsDir, name))).export(options)
  writeFileSync(join(secretsDir, name), pem)
  return { name, pem }
}

test('an encrypted key is named, with the command that decrypts it', async () => {
  const [gateway, desk] = [await gatewayFolder(), new Folder(scratch())]
  await initHub(desk, { id: 'acme.desk', location: 'DE' })
  for (const [folder, ...command] of [
    [gateway, 'check'],
    [desk, 'publish', 'a', 'text', '--url', await refusingServer(), '--gateway', 'acme.gateway'],
  ]) {
    const { name, pem } = encryptKeyIn(folder)
    const { stderr } = await stampgate(folder.dir, ...command)
    expect(stderr).toContain(`${name} is encrypted`)
    expect(stderr).not.toContain('rotate')
    expect(() => readPrivateKeys(pem)).toThrow(/is encrypted.*openssl pkey/)
  }
})

test('an empty token file is called empty', async () => {
  const [folder, url] = [await gatewayFolder(), await refusingServer()]
  for (const file of [folder.adminTokenFile, folder.tokenFile('acme.hub')]) writeFileSync(file, '\n')
  expect((await stampgate(folder.dir, 'status', '--url', url)).stderr).toContain('admin.token is empty')
  expect((await stampgate(folder.dir, 'check')).stdout).toContain('admin.token is empty')
  expect((await stampgate(folder.dir, 'publish', 'a', 'text', '--url', url)).stderr).toContain('hub.token is empty')
})
