const REASONS = new Map(
  Object.entries({
    'attempts-exhausted': 'The hub failed on it at every attempt that it was given',
    'ambiguous-request': 'The route has rules, and a server might read the request in another way than the gateway',
    'ambiguous-route': 'Routes take it to several peers, and a call goes to one',
    'at-outside-freshness': 'A stamp was too old or too new',
    'broker-refused': "The hub's broker would not take it",
    'call-timeout': 'The answer, or its next piece, did not come or was not taken in time',
    'call-too-long': "The call had lasted for an hour, or for its label's ttl",
    'calls-unsupported': 'The next gateway runs a release that takes no calls',
    cancelled: 'The caller hung up',
    'chain-broken': 'It was passed on by someone it was not handed to',
    'chain-empty': 'It was not signed',
    'chain-loop': 'It had been here before',
    'chain-too-long': 'It had passed through too many hands',
    'classification-local': 'It was marked never to leave its hub',
    'clearance-exceeded': 'The recipient is not cleared for its classification',
    'clock-skew': 'Its times disagree with each other or with the clock',
    'content-damaged': 'Its stored copy was damaged',
    'data-subject-required': 'It had to say whom it is about, and did not',
    'duplicate-key': 'It gave one field twice',
    'envelope-too-large': 'It was too large',
    erased: 'It had been erased on request',
    'erasure-incomplete': 'It had some of the data under an earlier release, which kept no record of data subjects',
    'erasure-unsupported': 'It has no way to take word of an erasure',
    expired: 'Its time to live had run out',
    'feature-unsupported': 'It is a file, and the recipient takes none',
    'file-too-large': 'It was a file over the size limit',
    'id-conflict': 'Its id had been used for other content',
    'invalid-field': 'A field broke the rules of the format',
    'key-not-valid': 'It was signed outside the life of the key',
    'key-revoked': 'It was signed with a revoked key',
    'location-mismatch': "A stamp named another place than its key's",
    malformed: 'It could not be read',
    'max-hop-exceeded': 'It had used up its hops',
    'method-not-allowed': 'The route allows certain tools, and not this MCP method',
    'model-class-violation': 'Its policy forbids the class of AI model that the next holder is set to use',
    'no-route': 'No route allows it',
    'no-age-key': 'Its reader has no key that opens it',
    'not-a-holder': 'It has no record of having had it by way of this gateway',
    'not-a-reader': 'It is sealed, and not for this recipient',
    'not-an-event': 'It was not an event',
    'not-your-subject': 'The data subject is not of the organisation that asked',
    'outcome-unknown': 'It is not known whether the service acted on it, and it is not sent again',
    'path-not-allowed': 'The route does not allow this method and path',
    'policy-loosened': "Its policy was looser than its label's or its parent's",
    'proxy-limit': 'A proxy on the way would not pass one so large',
    recovering:
      'The store has been restored, and a partner has yet to say whether this or an earlier envelope was erased since',
    'reply-broken': 'A connection closed, or a gateway stopped, in the middle of the answer',
    'reply-invalid': 'The answer had a status that HTTP lacks, or a header that cannot be used',
    'reply-too-large':
      'The answer had over 16 KiB of headers, or a body that was too large to go in one piece and could not be streamed',
    'residency-violation': 'It would have been outside the region it must stay in',
    'seal-mismatch': 'What is sealed in it was made for another envelope',
    'seal-required': 'It had to be sealed, and was not',
    'seal-unreadable': 'Its reader could not open it',
    'sealed-request': 'The route has rules, which cannot be checked in a sealed request',
    'service-unreachable': 'The service could not be reached',
    'stamp-signature-invalid': 'It was changed after it was signed',
    'streaming-unsupported': 'It asks for an event stream, and a party on the way cannot stream',
    'tool-not-allowed': 'The route does not allow this tool',
    'too-many-calls': 'Its sender had too many calls in flight',
    unauthenticated: 'The next gateway does not know the one that sent it',
    'unexpected-reply': 'No request was waiting for it',
    'unknown-key': 'It was signed with an unknown key',
    'unknown-principal': 'It was signed by an unknown party',
    'untrusted-hub': 'It was signed for someone by a party not trusted to',
    'webhook-failed': "The hub's webhook failed on it, and took later ones",
    'webhook-refused': "The hub's webhook would not take it",
    'worker-parked': "One of the hub's workers would not take it",
    'wrong-format': 'The recipient cannot read its format',
    'wrong-recipient': 'It was addressed to someone else',
    'wrong-sender': 'It came from someone other than its stamps say',
  }),
)

/** A recorded code in everyday words. */
export function reasonFor(code: string): string {
  return REASONS.get(code) ?? code
}

/** How to fix the refusal of a parked envelope. The remedy depends on whether the peer or this gateway refused. */
const REMEDIES = {
  peer: new Map(
    Object.entries({
      'attempts-exhausted': "Find out from the hub's log why it failed, and mend that",
      'broker-refused': "Check the broker's rights for the gateway, and its limit on a message's size",
      'clearance-exceeded': 'Ask the partner to raise the clearance of its recipient',
      'clock-skew': 'Set both clocks right',
      'feature-unsupported':
        'Ask the partner to upgrade to 0.3.0, or a Worker to get a bucket. A broker takes no files',
      'file-too-large': 'Ask the partner to raise limits.file_bytes',
      'no-route': 'Ask the partner to add a route from this gateway for the topic',
      'proxy-limit': "Have the proxy's limit on a body raised to 8 MiB",
      recovering: 'Wait for the partners that `stampgate status` names',
      'unknown-key': 'Send the partner your newest card',
      'unknown-principal': 'Send the partner your newest card',
      'webhook-failed': "Find out from the webhook's log why it failed, and mend that",
      'webhook-refused': "Find out from the webhook's log why it refused, and mend that",
      'worker-parked': "Find out from the worker's log why it refused, and mend that",
    }),
  ),
  gateway: new Map(
    Object.entries({
      'clearance-exceeded': "If the peer may have it, raise the peer's clearance",
      'model-class-violation': "If the peer's model is set wrongly, set it right",
      'no-route': 'Put the route back with `stampgate route add`',
      recovering: 'Wait for the partners that `stampgate status` names',
      'residency-violation': "If the peer's location is set wrongly, set it right",
    }),
  ),
}

export function remedyFor(code: string, stoppedBy: keyof typeof REMEDIES): string | undefined {
  return REMEDIES[stoppedBy].get(code)
}
