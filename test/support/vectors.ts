import { vectors } from './environment.js'

/** The input of `runVectors`, and what it must give. */
export function stampVectors() {
  const [stamped, edges] = [vectors('stamped-envelopes.json'), vectors('ed25519-edges.json')]
  const expected = {
    json: stamped.cases.map((each) => each.expect),
    protobuf: stamped.cases.filter(({ protobuf }) => protobuf).map((each) => each.expect),
    edges: edges.map(({ valid }) => valid),
  }
  return { input: { stamped, edges }, expected }
}
