// The setting `files`: a folder, or s3://BUCKET/PREFIX?region=…&endpoint=…

import { clip } from '../base/refusal.js'
import { endpoint, unsafeUrl } from '../client/http.js'

export interface S3Address {
  /** The bucket's URL, ending with a slash. */
  url: string
  /** Empty, or ending with a slash. */
  prefix: string
  region: string
}

const EXAMPLE = 's3://acme-files?region=eu-central-1'

/** Also true of a mistyped address, which must not become a local folder of that name. A drive has only one letter. */
export function isS3(setting: string): boolean {
  return /^\s*(?:[a-z][a-z\d]+:|s3\W?\/\/)|[?&](?:region|endpoint)=/i.test(setting)
}

/** Returns the address, or what is wrong with it as the end of a sentence. */
export function readS3Address(setting: string): S3Address | string {
  const [, bucket, path = '', query = ''] =
    /^s3:\/\/([a-z\d][a-z\d.-]{1,62})((?:\/[\w-][\w.-]*)*)\/?(?:\?(.*))?$/i.exec(setting) ?? []
  if (!bucket) return `must be a folder, or a bucket such as "${EXAMPLE}". Its credentials go in secrets/s3.env.`
  const { region, endpoint: server, ...others } = Object.fromEntries(new URLSearchParams(query))
  const [unknown] = Object.keys(others)
  if (unknown) return `has the parameter ${clip(unknown)}, and takes only region and endpoint.`
  // The region decides where content is stored, so it has no default.
  if (!region || !/^[\w-]+$/.test(region)) return `needs the bucket's region, as in "${EXAMPLE}".`
  const unsafe = server === undefined ? undefined : unsafeUrl(server)
  if (unsafe) return `has an endpoint that ${unsafe}`
  const url = endpoint(server ?? `https://s3.${region}.amazonaws.com`, `/${bucket}/`).href
  return { url, prefix: path && `${path.slice(1)}/`, region }
}
