// Encrypts content for stores whose logs, backups or history the gateway cannot wipe.

import { createHmac, hash, randomBytes } from 'node:crypto'
import { ensure } from '../base/collections.js'
import { Refusal } from '../base/refusal.js'
import { decrypt, encrypt } from './gcm.js'

/** An encrypted value is a zero byte, a salt, a nonce, the AES-256-GCM ciphertext and its tag. */
const [SALT_AT, NONCE_AT] = [1, 17]

/**
 * Random nonces are safe for 2^32 values under one key, and a busy gateway encrypts that many in ten days. So the salt,
 * from which that key is derived, changes regularly.
 */
const VALUES_PER_SALT = 2 ** 24
const SALTS_REMEMBERED = 64

const BLOCK_BYTES = 64

export class StoreKey {
  /** A fingerprint of the key, which reveals nothing else about it. */
  readonly check: string
  readonly #secret: Buffer
  readonly #innerPad: Uint8Array
  /** It has room for the inner hash at its end. */
  readonly #outerPad: Buffer
  readonly #derived = new Map<string, Buffer>()
  #salt: Buffer = Buffer.alloc(0)
  #valuesLeft = 0

  static generate(): string {
    return randomBytes(32).toString('base64')
  }

  constructor(text: string) {
    if (!/^[A-Za-z0-9+/]{43}=$/.test(text.trim()))
      throw new Refusal(
        'wrong-store-key',
        'The store key is not 32 bytes in base64. Put the original back. For a new store, `openssl rand -base64 32` makes one.',
      )
    this.#secret = Buffer.from(text, 'base64')
    this.#innerPad = padded(this.#secret, 0x36, BLOCK_BYTES)
    this.#outerPad = padded(this.#secret, 0x5c, BLOCK_BYTES + 32)
    this.check = createHmac('sha256', this.#secret).update('check').digest('hex')
  }

  get text(): string {
    return this.#secret.toString('base64')
  }

  /** Throws unless this is the key whose `check` a store has kept. */
  confirm(kept: string): void {
    if (kept === this.check) return
    throw new Refusal(
      'wrong-store-key',
      'The store was written under another key than that in secrets/store.key. Put that key back. Nothing was changed.',
    )
  }

  /**
   * The first 128 bits of an HMAC-SHA-256, in hex. Without the key, it confirms no guess at the text. This runs for each
   * envelope, where the native object of `createHmac` would cost more than the hashing.
   */
  hash(text: string): string {
    const inner = hash('sha256', Buffer.concat([this.#innerPad, Buffer.from(`hash\0${text}`)]), 'binary')
    this.#outerPad.write(inner, BLOCK_BYTES, 'binary')
    return hash('sha256', this.#outerPad).slice(0, 32)
  }

  /** `place` names where the value is stored. The value decrypts only with the same `place`. */
  encrypt(plain: Buffer, place: string): Buffer {
    if (this.#valuesLeft-- === 0) [this.#salt, this.#valuesLeft] = [randomBytes(NONCE_AT - SALT_AT), VALUES_PER_SALT]
    return encrypt(this.#keyFor(this.#salt), plain, Buffer.from(place), [Buffer.of(0), this.#salt])
  }

  /** Returns undefined if the value fails authentication. */
  decrypt(encrypted: Buffer, place: string): Buffer | undefined {
    const key = this.#keyFor(encrypted.subarray(SALT_AT, NONCE_AT))
    return decrypt(key, encrypted.subarray(NONCE_AT), Buffer.from(place))
  }

  #keyFor(salt: Buffer): Buffer {
    if (this.#derived.size > SALTS_REMEMBERED) this.#derived.clear()
    return ensure(this.#derived, salt.toString('latin1'), () =>
      createHmac('sha256', this.#secret).update(salt).digest(),
    )
  }
}

/** An HMAC's inner or outer key (RFC 2104). */
function padded(secret: Buffer, pad: number, length: number): Buffer {
  return Buffer.from(Array.from({ length }, (_, index) => pad ^ (secret[index] ?? 0)))
}
