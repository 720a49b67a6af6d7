// The signer of the federation's directory.
import { draftDocument, type SignedDocument, textToSign } from '../../src/chain/document.js'
import { generateKey, type PrivateKey } from '../../src/index.js'
import { EPOCH } from '../runtime/scheduler.js'
import { rootKeyOf, sha256 } from './keys.js'

const FEDERATION = 'simulated-net'

export interface Listing {
  id: string
  root: string
  location: string
  removed_at?: string
}

export class Directory {
  readonly key = generateKey(sha256(FEDERATION))
  readonly members: Listing[]
  /** What it has published, oldest first. Nothing else may ever be held. */
  readonly versions: SignedDocument[] = []

  isMemberOut = false

  constructor(gateways: string[]) {
    this.members = gateways.map((id) => ({ id, root: rootKeyOf(id).publicKey, location: 'any' }))
    this.publish(this.members)
  }

  /** Its host is always down, so the versions get around only from member to member. */
  get setting(): object {
    return { name: FEDERATION, root: this.key.publicKey, url: 'https://directory.example/directory.json' }
  }

  publish(members: Listing[]): SignedDocument {
    const document = this.sign(this.versions.length + 1, members)
    this.versions.push(document)
    return document
  }

  sign(version: number, members: Listing[], key: PrivateKey = this.key): SignedDocument {
    const body = {
      previous: this.versions[version - 2]?.sha256,
      expires_at: new Date(EPOCH + 30 * 86_400_000).toISOString(),
      members,
    }
    const draft = draftDocument(
      { type: 'directory', id: FEDERATION, version, root: key.publicKey },
      structuredClone(body),
    )
    return { ...draft, signature: key.sign(textToSign(draft)) }
  }
}
