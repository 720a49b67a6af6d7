// Opens the bucket that a folder's settings name.

import { existsSync } from 'node:fs'
import { parseEnv } from 'node:util'
import { utf8 } from '#primitives'
import { allOf } from '../base/bytes.js'
import { decodeText } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import type { S3Address } from '../config/bucket-address.js'
import { isS3, readS3Address } from '../config/bucket-address.js'
import type { Config } from '../config/schema.js'
import type { Bucket } from '../store/bucket.js'
import { readText } from './files.js'
import type { Folder } from './folder.js'
import { FolderBucket } from './folder-bucket.js'
import type { S3Credentials } from './s3-bucket.js'
import { S3Bucket } from './s3-bucket.js'

export function openBucket(folder: Folder, { files }: Pick<Config, 'files'>): Bucket {
  if (!files || !isS3(files)) return new FolderBucket(files ? folder.path(files) : folder.filesDir)
  credentialsIn(folder)
  return new S3Bucket(readS3Address(files) as S3Address, () => credentialsIn(folder))
}

/** Tests the bucket for `stampgate check`. It writes, reads, lists and deletes one small object. */
export async function probeBucket(folder: Folder, config: Config): Promise<string> {
  const [bucket, name] = [openBucket(folder, config), `check-${crypto.randomUUID()}`]
  await bucket.put(`${name}/0`, [utf8(name)])
  const stored = await bucket.get(`${name}/0`, 1)
  const isRead = stored && decodeText(await allOf(stored)) === name.slice(1)
  const isListed = String(await bucket.names(name)) === '0'
  await bucket.remove(name)
  if (isRead && isListed) return 'writes, reads, lists and deletes'
  throw new Refusal(
    'files-unavailable',
    'The bucket does not give back what was just written. Use one that is strongly consistent.',
  )
}

function credentialsIn({ s3CredentialsFile: file }: Folder): S3Credentials {
  const values = (existsSync(file) ? parseEnv(readText(file)) : process.env) as NodeJS.Dict<string>
  const {
    AWS_ACCESS_KEY_ID: accessKeyId,
    AWS_SECRET_ACCESS_KEY: secretAccessKey,
    AWS_SESSION_TOKEN: sessionToken,
  } = values
  if (accessKeyId && secretAccessKey) return { accessKeyId, secretAccessKey, sessionToken }
  throw new Refusal(
    'files-unavailable',
    'The bucket needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Put them in secrets/s3.env as NAME=VALUE, one on each line, or in the environment.',
  )
}
