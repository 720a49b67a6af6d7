// Bundled for each runtime, so that the same vectors meet each back end of Ed25519.
import { isSoundKey, strictVerifier } from '../../dist/chain/ed25519.js'
import { Trust, verify } from '../../dist/index.js'

const fromHex = (hex) => Uint8Array.from(hex.match(/../g), (pair) => Number.parseInt(pair, 16))
const fromBase64 = (text) => Uint8Array.from(atob(text), (char) => char.charCodeAt(0))

export function runVectors({ stamped, edges }) {
  const trust = new Trust(stamped.cards)
  const accepts = ({ public_key, message, signature }) =>
    isSoundKey(fromHex(public_key)) &&
    strictVerifier(fromHex(public_key))(fromHex(message), btoa(String.fromCharCode(...fromHex(signature))))
  return {
    json: stamped.cases.map(({ json }) => verify(json, trust)),
    protobuf: stamped.cases
      .filter(({ protobuf }) => protobuf)
      .map(({ protobuf }) => verify(fromBase64(protobuf), trust)),
    edges: edges.map(accepts),
  }
}
