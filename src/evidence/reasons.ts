const REASONS = new Map(
  Object.entries({
    'at-outside-freshness': 'A stamp was too old or too new',
    'broker-refused': "The hub's broker would not take it",
    'chain-broken': 'It was passed on by someone it was not handed to',
    'chain-empty': 'It was not signed',
    'chain-loop': 'It had been here before',
    'chain-too-long': 'It had passed through too many hands',
    'classification-local': 'It was marked never to leave its hub',
    'clearance-exceeded': 'The recipient is not cleared for its classification',
    'clock-skew': 'Its times disagree with each other or with the clock',
    'content-damaged': 'Its stored copy was damaged',
    'duplicate-key': 'It gave one field twice',
    'envelope-too-large': 'It was too large',
    expired: 'Its time to live had run out',
    'id-conflict': 'Its id had been used for other content',
    'invalid-field': 'A field broke the rules of the format',
    'key-not-valid': 'It was signed outside the life of the key',
    'key-revoked': 'It was signed with a revoked key',
    'location-mismatch': "A stamp named another place than its key's",
    malformed: 'It could not be read',
    'max-hop-exceeded': 'It had used up its hops',
    'model-class-violation': 'The recipient uses a class of AI model that it forbids',
    'no-route': 'No route allows it',
    'not-an-event': 'It was not an event',
    'policy-loosened': "Its policy was looser than its label's or its parent's",
    'proxy-limit': 'A proxy on the way would not pass one so large',
    'residency-violation': 'It would have been outside the region it must stay in',
    'stamp-signature-invalid': 'It was changed after it was signed',
    'unknown-key': 'It was signed with an unknown key',
    'unknown-principal': 'It was signed by an unknown party',
    'untrusted-hub': 'It was signed for someone by a party not trusted to',
    'webhook-failed': "The hub's webhook failed on it, and took later ones",
    'webhook-refused': "The hub's webhook would not take it",
    'wrong-format': 'The recipient cannot read its format',
    'wrong-recipient': 'It was addressed to someone else',
    'wrong-sender': 'It came from someone other than its stamps say',
  }),
)

/** A recorded code in everyday words. */
export function reasonFor(code: string): string {
  return REASONS.get(code) ?? code
}
