openapi: 3.1.0
info:
  title: Stampgate
  version: 0.3.0
  summary: The HTTP API of a gateway, on Node and on Cloudflare Workers.
  description: |
    api.md has examples, the error codes and the WebSocket frames, and concepts.md explains the words.

    An unknown or repeated query parameter of a publishing or admin operation is refused, so that a typing mistake cannot
    loosen a policy or widen an operation. A later release may add members to an answer.

    The pages under `/console` are for a browser, and are no part of this API.
  license: { name: MIT, identifier: MIT }
servers:
  - url: http://127.0.0.1:8787
security:
  - peer: []
tags:
  - { name: Envelopes, description: "Publish, follow, erase and receive envelopes." }
  - {
      name: Queues,
      description: "Share a hub's envelopes among workers. queues.md explains leases, attempts and order.",
    }
  - { name: Calls, description: Make an HTTP request to a service in another organisation. }
  - { name: Gateways, description: What one gateway's link asks of another. Hubs get 403. }
  - { name: Witnessing, description: "How linked gateways cosign each other's ledgers, and find lost envelopes." }
  - name: Operators
    description: "What the commands use. With `admin_listen`, these are served only at that address."
  - { name: Health, description: "For load balancers. These need no credential, and are served on both ports." }

paths:
  /v1/publish/{topic}:
    post:
      tags: [Envelopes]
      operationId: publish
      summary: Publish a payload
      description: |
        For a hub that has no key. The gateway makes the envelope and signs for the hub. Each part of the policy that is
        not given comes from the hub's label for the topic.

        Headers that begin with `ce-` (CloudEvents) become attributes, as `traceparent` and `tracestate` do, under their
        names in lower case. A `Stampgate-` header that is not listed here is refused, and so is a policy header that
        contradicts the query.
      parameters: &publishing
        - { $ref: "#/components/parameters/topic" }
        - { name: classification, in: query, schema: { $ref: "#/components/schemas/Classification" } }
        - { name: residency, in: query, schema: { $ref: "#/components/schemas/Residency" } }
        - { name: model_class, in: query, schema: { $ref: "#/components/schemas/ModelClass" } }
        - { name: ttl_seconds, in: query, schema: { $ref: "#/components/schemas/Ttl" } }
        - { name: payload_type, in: query, schema: { type: string }, description: "By default, the `Content-Type`." }
        - { name: correlation_id, in: query, schema: { type: string } }
        - name: derived_from
          in: query
          schema: { $ref: "#/components/schemas/Hash" }
          description: |
            The digest of a parent envelope. The policy may be no looser than the parent's, and may not end later. Unless
            a ttl is given, the label's ttl is shortened to what the parent has left.
        - {
            name: name,
            in: query,
            schema: { type: string },
            description: A file's name. A payload of up to 1 MiB has none.,
          }
        - { name: Stampgate-Classification, in: header, schema: { $ref: "#/components/schemas/Classification" } }
        - { name: Stampgate-Residency, in: header, schema: { $ref: "#/components/schemas/Residency" } }
        - { name: Stampgate-Model-Class, in: header, schema: { $ref: "#/components/schemas/ModelClass" } }
        - {
            name: Stampgate-Timeout,
            in: header,
            schema: { type: integer, minimum: 1 },
            description: The ttl in seconds.,
          }
        - name: Idempotency-Key
          in: header
          schema: { type: string }
          description: |
            The message id. Without it, the id is made from a CloudEvent's source and id, or is a new UUID. A retry with
            the same key is a `duplicate`, even if its trace context differs. The key may be in double quotes.
        - name: Stampgate-Attribute
          in: header
          schema: { type: string, examples: ["tenant=acme, city=K%C3%B6ln"] }
          description: Attributes. Percent-encode commas, percent signs and everything beyond ASCII.
        - { $ref: "#/components/parameters/dataSubject" }
        - { name: traceparent, in: header, schema: { type: string } }
        - { name: tracestate, in: header, schema: { type: string } }
      requestBody: &payload
        description: The payload, uncompressed. Over 1 MiB it becomes a file, of at most `limits.file_bytes`.
        content: { "*/*": {} }
      responses: &published
        "200": { $ref: "#/components/responses/Answer" }
        4XX: { $ref: "#/components/responses/RefusalOrProblem" }
        "503": { $ref: "#/components/responses/RefusalOrProblem" }
    put:
      tags: [Envelopes]
      operationId: publishByPut
      summary: The same as POST, for `curl -T`
      parameters: *publishing
      requestBody: *payload
      responses: *published

  /v1/parts/{index}:
    put:
      tags: [Envelopes]
      operationId: putPart
      summary: Upload one part of a file
      description: |
        Post the file's envelope first. If the result has the code `parts-missing`, put the parts that `lacking` lists, and
        post the envelope again. A part that has arrived already gets 409 `part-repeated`, which a sender may ignore.
      parameters:
        - { name: index, in: path, required: true, schema: { $ref: "#/components/schemas/Count" } }
        - {
            name: Stampgate-Upload,
            in: header,
            required: true,
            schema: { type: string },
            description: The result's `upload`.,
          }
      requestBody: { required: true, content: { "*/*": {} } }
      responses:
        "204": { description: The part is durable. }
        default: { $ref: "#/components/responses/Problem" }

  /v1/envelopes:
    post:
      tags: [Envelopes]
      operationId: postEnvelopes
      summary: Publish one envelope, or a batch
      description: |
        Envelopes must be signed, unless the caller is a hub that the gateway vouches for. A batch is answered with 200
        whatever becomes of its envelopes, so read each result. An empty batch is a greeting, and is answered with a
        `statement`. The headers are for links between gateways. From a hub, any other `Stampgate-` header is refused.
      parameters:
        - { name: Stampgate-Batch, in: header, schema: { type: string }, description: An id for this batch. }
        - name: Stampgate-After
          in: header
          schema: { type: string }
          description: The id of a batch that must be committed first. If that one fails, this one gets 409 `out-of-order`.
        - name: Stampgate-Store
          in: header
          schema: { type: string }
          description: The store that the batch is for. Any other store does not run its requests, and refuses other envelopes with 409 `out-of-order`.
        - name: Stampgate-Greets-Every
          in: header
          schema: { type: integer }
          description: With a greeting, a promise to greet again within this many seconds.
      requestBody:
        required: true
        description: |
          One envelope as JSON (at most 4 MiB) or protobuf (1,152 KiB), or a batch with one JSON envelope on each line
          (1,000 envelopes and 8 MiB). Blank lines are ignored. The body may not be compressed.
        content:
          application/json: { schema: { $ref: "#/components/schemas/AnyEnvelope" } }
          application/x-protobuf: {}
          application/x-ndjson: {}
      responses:
        "200": { $ref: "#/components/responses/Answer" }
        4XX: { $ref: "#/components/responses/RefusalOrProblem" }
        "503": { $ref: "#/components/responses/Problem" }

  /v1/envelopes/{digest}:
    parameters:
      - { name: digest, in: path, required: true, schema: { $ref: "#/components/schemas/Hash" } }
    get:
      tags: [Envelopes]
      operationId: getEnvelope
      summary: Ask what became of an envelope that you sent
      responses:
        "200":
          description: Only a hub that the gateway vouches for gets `destinations`, `withheld` and `erasure`.
          content:
            application/json:
              schema:
                type: object
                required: [digest, status]
                properties:
                  digest: { $ref: "#/components/schemas/Hash" }
                  status: { enum: [accepted, refused] }
                  code: { $ref: "#/components/schemas/Code" }
                  state:
                    $ref: "#/components/schemas/DeliveryState"
                    description: The first of the listed states that any destination is in.
                  erased_at: { $ref: "#/components/schemas/Time", description: When its content was erased. }
                  destinations: { type: array, items: { $ref: "#/components/schemas/Destination" } }
                  withheld: { $ref: "#/components/schemas/Withheld" }
                  erasure: { $ref: "#/components/schemas/Erasure" }
        default: { $ref: "#/components/responses/Problem" }
    delete:
      tags: [Envelopes]
      operationId: eraseEnvelope
      summary: Erase an envelope that you published, here and at every later gateway
      responses:
        "200":
          description: Only a hub that the gateway vouches for gets `cancelled` and `passed_to`.
          content: { application/json: { schema: { $ref: "#/components/schemas/Erased" } } }
        default: { $ref: "#/components/responses/Problem" }

  /v1/envelopes/{digest}/payload:
    get:
      tags: [Envelopes]
      operationId: getPayload
      summary: Download the payload of an envelope that was released to you
      description: The gateway checks its policy again for each part. If a check fails midway, it breaks the connection.
      parameters:
        - { name: digest, in: path, required: true, schema: { $ref: "#/components/schemas/Hash" } }
        - { name: Range, in: header, schema: { type: string, examples: ["bytes=4194304-"] }, description: One range. }
      responses:
        "200": { description: The whole payload., content: { "*/*": {} } }
        "206": { description: The range., content: { "*/*": {} } }
        default: { $ref: "#/components/responses/Problem" }

  /v1/envelopes/{digest}/envelope:
    get:
      tags: [Envelopes]
      operationId: getReleasedEnvelope
      summary: Get an envelope that was released to you, without acknowledging it
      parameters:
        - { name: digest, in: path, required: true, schema: { $ref: "#/components/schemas/Hash" } }
      responses:
        "200":
          description: The envelope, with the gateway's stamp for you.
          content: { application/json: { schema: { $ref: "#/components/schemas/AnyEnvelope" } } }
        default: { $ref: "#/components/responses/Problem" }

  /v1/subscribe:
    get:
      tags: [Envelopes]
      operationId: subscribe
      summary: Receive your feed over a WebSocket
      description: api.md describes the frames. A browser leaves out the header, and authenticates in its first frame.
      security: [{ peer: [] }, {}]
      parameters:
        - name: topics
          in: query
          schema: { type: string }
          description: "Patterns, joined by commas. By default, all topics."
        - name: after
          in: query
          schema: { type: string, default: start }
          description: "A cursor, `start` or `now`."
        - name: name
          in: query
          schema: { type: string }
          description: The gateway keeps the acknowledged position under this name, and resumes there unless `after` is a cursor.
        - name: shard
          in: query
          schema: { type: integer, minimum: 0 }
          description: Required if the gateway has several shards.
        - name: erasures
          in: query
          schema: { type: boolean, default: false }
          description: The subscriber will answer each `erased` frame with a `told` frame.
        - name: subjects
          in: query
          schema: { type: boolean, default: false }
          description: The subscriber will answer each `erased-subject` frame with a `told` frame.
        - name: peek
          in: query
          schema: { type: boolean, default: false }
          description: Only look. Acks record no delivery, and `name` only says where to start.
      responses:
        "101": { description: "The connection is now a WebSocket, with no subprotocol." }
        default: { $ref: "#/components/responses/Problem" }

  /v1/subscriptions/{name}:
    delete:
      tags: [Envelopes]
      operationId: forgetSubscription
      summary: Forget the position of a named subscription
      parameters:
        - { name: name, in: path, required: true, schema: { type: string } }
      responses:
        "204": { description: The name is no longer known. }
        default: { $ref: "#/components/responses/Problem" }

  /v1/queues/{name}/pull:
    post:
      tags: [Queues]
      operationId: pull
      summary: Lease envelopes and erasure notices from a work queue
      description: |
        The first pull creates the queue, and fixes `topics` and `max_attempts`. A later pull may leave them out, and is
        refused as `queue-conflict` if it gives other values.
      parameters:
        - { $ref: "#/components/parameters/queue" }
        - name: topics
          in: query
          schema: { type: string }
          description: "Patterns, joined by commas. For a new queue, all topics by default."
        - name: max
          in: query
          schema: { type: integer, minimum: 1, maximum: 1000, default: 1 }
          description: The most messages and notices to return. An answer also ends at about 1 MiB.
        - name: wait
          in: query
          schema: { type: number, minimum: 0, maximum: 60, default: 20 }
          description: How many seconds to wait if nothing is ready.
        - name: lease
          in: query
          schema: { $ref: "#/components/schemas/LeaseSeconds", default: 30 }
          description: How many seconds each lease lasts.
        - name: max_attempts
          in: query
          schema: { type: integer, minimum: 1, maximum: 1000 }
          description: "How often an envelope is leased before it is parked. For a new queue, 5 by default."
      responses:
        "200":
          description: The leases have been committed to the store. Both lists are empty if the wait has ended.
          content: { application/json: { schema: { $ref: "#/components/schemas/Pulled" } } }
        default: { $ref: "#/components/responses/Problem" }

  /v1/queues/{name}/ack:
    post:
      tags: [Queues]
      operationId: ackLeases
      summary: Acknowledge envelopes and notices as handled
      description: An ack counts even after its lease has run out.
      parameters:
        - { $ref: "#/components/parameters/queue" }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [leases]
              properties:
                leases: { $ref: "#/components/schemas/Leases" }
      responses:
        "200": { $ref: "#/components/responses/LeaseResults" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/queues/{name}/retry:
    post:
      tags: [Queues]
      operationId: retryLeases
      summary: Have envelopes and notices offered again later
      description: An envelope that has had the queue's `max_attempts` is parked as `attempts-exhausted`.
      parameters:
        - { $ref: "#/components/parameters/queue" }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [leases]
              properties:
                leases: { $ref: "#/components/schemas/Leases" }
      responses:
        "200": { $ref: "#/components/responses/LeaseResults" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/queues/{name}/park:
    post:
      tags: [Queues]
      operationId: parkLeases
      summary: Give up on envelopes
      description: For an erasure notice, this says that the worker cannot act on notices.
      parameters:
        - { $ref: "#/components/parameters/queue" }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [leases]
              properties:
                leases: { $ref: "#/components/schemas/Leases" }
                code: { $ref: "#/components/schemas/Code", default: worker-parked }
      responses:
        "200": { $ref: "#/components/responses/LeaseResults" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/queues/{name}/extend:
    post:
      tags: [Queues]
      operationId: extendLeases
      summary: Make leases last longer
      description: Each lease then lasts for `lease` seconds from now, by default as many as in its pull.
      parameters:
        - { $ref: "#/components/parameters/queue" }
        - name: lease
          in: query
          schema: { $ref: "#/components/schemas/LeaseSeconds" }
          description: Used if the body has no `lease`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [leases]
              properties:
                leases: { $ref: "#/components/schemas/Leases" }
                lease: { $ref: "#/components/schemas/LeaseSeconds" }
      responses:
        "200": { $ref: "#/components/responses/LeaseResults" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/queues/{name}:
    delete:
      tags: [Queues]
      operationId: deleteQueue
      summary: Delete a work queue
      parameters:
        - { $ref: "#/components/parameters/queue" }
      responses:
        "204": { description: "The queue is gone, and a pull would create a new one." }
        default: { $ref: "#/components/responses/Problem" }

  /v1/call/{topic}/{path}:
    description: |
      For a hub that has no key. The method, the path, the query, the headers and the body go to the
      service. The headers below tighten the policy of the hub's label, and any other `Stampgate-` header is refused.
      An address in the answer's headers, such as `Location`, always lies under `/v1/call/{topic}`. Any other address is
      moved to a header such as `Outside-Location`.

      The answer's body arrives as the service produces it. If it breaks off, the connection closes without a proper end.
      Closing the connection cancels the call. A request's body of over 1 MiB travels as a file.
    parameters:
      - { $ref: "#/components/parameters/topic" }
      - name: path
        in: path
        required: true
        schema: { type: string }
        description: Added to the service's URL. It may have slashes, or be left out together with the slash before it.
      - { name: Stampgate-Classification, in: header, schema: { $ref: "#/components/schemas/Classification" } }
      - { name: Stampgate-Residency, in: header, schema: { $ref: "#/components/schemas/Residency" } }
      - { name: Stampgate-Model-Class, in: header, schema: { $ref: "#/components/schemas/ModelClass" } }
      - name: Stampgate-Timeout
        in: header
        schema: { type: integer, minimum: 1, maximum: 600 }
        description: In seconds, for each piece of the reply. By default 30, or the label's ttl if that is less.
      - { $ref: "#/components/parameters/dataSubject" }
    get: &call
      tags: [Calls]
      summary: Call a service
      responses: { default: { $ref: "#/components/responses/FromService" } }
    head: *call
    options: *call
    delete: *call
    post: &callWithBody
      tags: [Calls]
      summary: Call a service, with a body
      requestBody: { content: { "*/*": {} } }
      responses: { default: { $ref: "#/components/responses/FromService" } }
    put: *callWithBody
    patch: *callWithBody

  /v1/calls:
    post:
      tags: [Calls]
      operationId: postRequest
      summary: Call a service with a request envelope
      description: |
        For a hub that signs, seals or verifies. Posting the same envelope again never runs the request twice. The policy
        headers of `/v1/call` apply to an envelope that has no `sovereignty`, and are refused with one that has.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Envelope" } } }
      responses:
        "200":
          description: |
            The reply, for the caller to verify. Only a caller that accepts `application/x-ndjson` gets a reply of several
            pieces, with one envelope on each line. If that reply breaks off, the last line is a `Problem`.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Envelope" } }
            application/x-ndjson: { schema: { type: string } }
        "409":
          description: |
            With `application/json`, the request is a file that lacks parts. Put those to `/v1/parts/{index}`, and post the
            request again.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Answer" } }
            application/problem+json: { schema: { $ref: "#/components/schemas/Problem" } }
        default: { $ref: "#/components/responses/Problem" }

  /v1/calls/{digest}:
    parameters:
      - {
          name: digest,
          in: path,
          required: true,
          schema: { $ref: "#/components/schemas/Hash" },
          description: That of the request.,
        }
      - { name: topic, in: query, required: true, schema: { $ref: "#/components/schemas/Topic" } }
      - name: read
        in: query
        schema: { $ref: "#/components/schemas/Count" }
        description: For GET, how many pieces the caller is already known to have read.
    get:
      tags: [Calls]
      operationId: awaitCallProgress
      summary: Wait until the caller has read more of a reply, or the call has ended
      description: For the hub that answers the call. The gateway answers after at most 20 s.
      responses:
        "200":
          description: How many pieces the caller has read. The object is empty once the call has ended.
          content:
            application/json: { schema: { type: object, properties: { read: { $ref: "#/components/schemas/Count" } } } }
        default: { $ref: "#/components/responses/Problem" }
    delete:
      tags: [Calls]
      operationId: breakOffCall
      summary: Break off a reply that cannot be completed
      description: For the hub at either end of the call. The call fails as `reply-broken`, unless it is over.
      responses:
        "204": { description: The call is over. }
        default: { $ref: "#/components/responses/Problem" }

  /v1/documents:
    post:
      tags: [Gateways]
      operationId: swapDocuments
      summary: Swap signed versions of cards, and of the directory
      description: Any peer may ask. Only a partner's `documents` are read. The answer has the documents that the caller lacks.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Swap" }
      responses:
        "200":
          description: What the gateway holds, and what the caller lacks.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Swap" }
        default: { $ref: "#/components/responses/Problem" }
    put:
      tags: [Gateways]
      operationId: handOverCards
      summary: Hand over signed cards, when the gateway does not know the caller's key yet
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/SignedDocument" }
      responses:
        "204": { description: "The document has been read. This does not say whether it was taken." }
        default: { $ref: "#/components/responses/Problem" }

  /v1/call-reads:
    post:
      tags: [Gateways]
      operationId: reportReadPieces
      summary: Tell the next gateway how much the callers have read of streamed replies
      description: A gateway believes this only from the peer that handed it the request.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [reads]
              properties:
                reads:
                  type: array
                  items:
                    type: object
                    required: [digest, topic, read]
                    properties:
                      digest: { $ref: "#/components/schemas/Hash", description: That of the request. }
                      topic: { $ref: "#/components/schemas/Topic" }
                      read: { $ref: "#/components/schemas/Count", description: How many pieces have been read. }
      responses:
        "204": { description: The report has been read. }
        default: { $ref: "#/components/responses/Problem" }

  /v1/call-failures:
    post:
      tags: [Gateways]
      operationId: reportFailedCalls
      summary: Tell a neighbouring gateway that calls have ended without their whole reply
      description: A gateway believes this only from the peers that it had the request from and handed it to, and only until the whole reply has come.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [failures]
              properties:
                failures:
                  type: array
                  items: { $ref: "#/components/schemas/CallFailure", required: [digest, topic] }
      responses:
        "204": { description: The report has been read. }
        default: { $ref: "#/components/responses/Problem" }

  /v1/erasures:
    post:
      tags: [Gateways]
      operationId: requestErasures
      summary: Ask a partner to erase envelopes or data subjects
      description: |
        Asking again is safe, and is how the sender learns of later confirmations. Too many requests about envelopes that
        the gateway does not know are answered with 429 `too-many-refusals`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [requests]
              properties:
                requests: { type: array, maxItems: 32, items: { $ref: "#/components/schemas/AnyErasureRequest" } }
      responses:
        "200":
          description: The answers. A request that the gateway cannot confirm yet has none, so ask again later.
          content:
            application/json:
              schema:
                type: object
                required: [answers]
                properties:
                  answers: { $ref: "#/components/schemas/ErasureAnswers" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/erasures/fetch:
    post:
      tags: [Gateways]
      operationId: fetchErasures
      summary: Fetch the erasure requests that the gateway has no link to send you
      description: Call this when an `offer` has `notices`. Each call brings your answers to the page before.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [shard, state, after, answers]
              properties:
                shard: { $ref: "#/components/schemas/Count" }
                state: { enum: [queued, parked] }
                after: { $ref: "#/components/schemas/Count", description: "0, and then the `last` of the page before." }
                answers: { $ref: "#/components/schemas/ErasureAnswers" }
      responses:
        "200":
          description: The next page.
          content:
            application/json:
              schema:
                type: object
                required: [requests]
                properties:
                  requests: { type: array, maxItems: 32, items: { $ref: "#/components/schemas/AnyErasureRequest" } }
                  last: { $ref: "#/components/schemas/Count", description: Absent if there are no more. }
        default: { $ref: "#/components/responses/Problem" }

  /v1/witness/add-checkpoint:
    post:
      tags: [Witnessing]
      operationId: addCheckpoint
      summary: Have the gateway cosign a checkpoint of your ledger
      description: This is `add-checkpoint` of c2sp.org/tlog-witness, with the caller's usual credential.
      requestBody:
        required: true
        description: The size that the gateway last cosigned, a consistency proof from there, and the signed checkpoint.
        content: { "*/*": {} }
      responses:
        "200": { description: The cosignature., content: { text/plain: {} } }
        "409":
          description: "The gateway last cosigned another size, which is the body."
          content: { text/x.tlog.size: {} }
        default:
          description: |
            As text, the checkpoint is refused: it is malformed or has shrunk (400), has an unknown key (403), is another
            gateway's (404), is inconsistent (422), or is one of over 60 in a minute (429).
          content:
            text/plain: {}
            application/problem+json: { schema: { $ref: "#/components/schemas/Problem" } }

  /v1/witness/offer:
    post:
      tags: [Witnessing]
      operationId: offerCheckpoint
      summary: Fetch the `add-checkpoint` request that the gateway would send you
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [shard]
              properties:
                shard: { $ref: "#/components/schemas/Count" }
                old: { $ref: "#/components/schemas/Count", description: The size that you last cosigned. }
                again: { type: boolean, description: Offer a checkpoint even if you have cosigned it. }
                routine:
                  type: boolean
                  description: |
                    This is a scheduled round. The gateway may then offer nothing if you have cosigned in the last ten
                    minutes and have had no traffic with it since.
                recovers: { type: boolean, description: You have the feature `recovery`. }
                held: { type: string, description: The last checkpoint of the gateway's that you have cosigned. }
      responses:
        "200":
          description: The request, unless there is nothing to cosign.
          content:
            application/json:
              schema:
                type: object
                required: [shards, searching]
                properties:
                  shards: { type: integer, minimum: 1 }
                  searching:
                    { type: boolean, description: Whether it has questions about envelopes that you may have lost. }
                  request: { type: string }
                  news: { type: boolean, description: Whether it wants your cosignature back. }
                  notices:
                    description: The states of the erasure requests that you should get from `/v1/erasures/fetch`.
                    type: array
                    items: { enum: [queued, parked] }
                  recovery:
                    description: The gateway has been restored, and is waiting for you to post your history to `recall`.
                    type: object
                    required: [restore, since]
                    properties:
                      restore: { type: string, description: Names the restore. }
                      since:
                        {
                          type: number,
                          description: "From when it wants envelopes listed, in milliseconds since 1970.",
                        }
        default: { $ref: "#/components/responses/Problem" }

  /v1/witness/cosignature:
    post:
      tags: [Witnessing]
      operationId: returnCosignature
      summary: Return your answer to that request
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [shard, request, status, body]
              properties:
                shard: { $ref: "#/components/schemas/Count" }
                request: { type: string }
                status: { type: integer, minimum: 200, maximum: 599 }
                body: { type: string }
      responses:
        "200":
          description: The answer has been read.
          content:
            application/json:
              schema:
                type: object
                properties: {}
        default: { $ref: "#/components/responses/Problem" }

  /v1/witness/question:
    post:
      tags: [Witnessing]
      operationId: fetchQuestion
      summary: Fetch a list of envelopes that you have signed for, to check that you still have them
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [shard, probe]
              properties:
                shard: { $ref: "#/components/schemas/Count" }
                probe: { type: boolean, description: "Ask about the latest few, and not the next page of a search." }
      responses:
        "200":
          description: With no envelopes and no `page`, there is nothing to check.
          content:
            application/json:
              schema:
                type: object
                required: [envelopes]
                properties:
                  envelopes: { $ref: "#/components/schemas/SignedFor" }
                  page: { $ref: "#/components/schemas/SearchPage" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/witness/answer:
    post:
      tags: [Witnessing]
      operationId: answerQuestion
      summary: Say which envelopes of that list you lack
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [shard, positions]
              properties:
                shard: { $ref: "#/components/schemas/Count" }
                page: { $ref: "#/components/schemas/SearchPage" }
                positions: { $ref: "#/components/schemas/Positions" }
      responses:
        "200":
          description: The gateway queues again those that it still holds.
          content:
            application/json:
              schema:
                type: object
                required: [urgent]
                properties:
                  urgent: { type: boolean, description: Whether new envelopes should wait for the next question. }
        default: { $ref: "#/components/responses/Problem" }

  /v1/witness/search:
    post:
      tags: [Witnessing]
      operationId: askForSearch
      summary: Ask to be questioned about the whole feed, having taken new envelopes without answering
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [shard]
              properties:
                shard: { $ref: "#/components/schemas/Count" }
      responses:
        "200":
          description: The search has begun, or one is under way.
          content:
            application/json:
              schema:
                type: object
                required: [urgent]
                properties:
                  urgent: { type: boolean, description: Whether new envelopes should wait for the next question. }
        default: { $ref: "#/components/responses/Problem" }

  /v1/witness/lacking:
    post:
      tags: [Witnessing]
      operationId: askLacking
      summary: Ask which of the envelopes that the gateway has signed for it now lacks
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [envelopes]
              properties:
                envelopes: { $ref: "#/components/schemas/SignedFor" }
      responses:
        "200":
          description: The positions of those that it lacks.
          content:
            application/json:
              schema:
                type: object
                required: [positions]
                properties:
                  positions: { $ref: "#/components/schemas/Positions" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/witness/held:
    post:
      tags: [Witnessing]
      operationId: fetchHeldCheckpoint
      summary: Fetch the last checkpoint of your ledger that the gateway has cosigned
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [shard]
              properties:
                shard: { $ref: "#/components/schemas/Count" }
      responses:
        "200":
          description: If your store lacks this checkpoint, it has lost history. See recovery.md.
          content:
            application/json:
              schema:
                type: object
                properties:
                  checkpoint: { type: string, description: Absent if the gateway has cosigned none. }
        default: { $ref: "#/components/responses/Problem" }

  /v1/witness/history:
    post:
      tags: [Witnessing]
      operationId: fetchHistory
      summary: After a restore, fetch a page of what has passed between you and the gateway
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [shard, after, since]
              properties:
                shard: { $ref: "#/components/schemas/Count", description: "The gateway's shard. Begin with 0." }
                after: { $ref: "#/components/schemas/Count", description: "Begin with 0." }
                since:
                  { type: number, description: "Envelopes are listed from this time on, in milliseconds since 1970." }
      responses:
        "200":
          description: Ask again with the members of `next`, until there is none.
          content:
            application/json:
              schema:
                type: object
                required: [history, completeness]
                properties:
                  history: { $ref: "#/components/schemas/History" }
                  completeness: { $ref: "#/components/schemas/Completeness" }
                  next:
                    type: object
                    required: [shard, after]
                    properties:
                      shard: { $ref: "#/components/schemas/Count" }
                      after: { $ref: "#/components/schemas/Count" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/witness/recall:
    post:
      tags: [Witnessing]
      operationId: giveHistory
      summary: Give a restored gateway a page of what has passed between you
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [history, answered]
              properties:
                history: { $ref: "#/components/schemas/History" }
                answered:
                  description: On the last page, the restores from `offer` that are now answered. Otherwise it is empty.
                  type: array
                  items:
                    type: object
                    required: [shard, restore, completeness]
                    properties:
                      shard: { $ref: "#/components/schemas/Count" }
                      restore: { type: string }
                      completeness: { $ref: "#/components/schemas/Completeness" }
      responses:
        "200":
          description: The page has been recorded.
          content:
            application/json:
              schema:
                type: object
                properties: {}
        default: { $ref: "#/components/responses/Problem" }

  /admin/status:
    get:
      tags: [Operators]
      operationId: status
      summary: How the gateway and its peers are doing (`stampgate status`)
      security: &watchers [{ operator: [viewer] }]
      responses:
        "200":
          description: The status of the whole gateway, over all shards and replicas.
          content: { application/json: { schema: { $ref: "#/components/schemas/Status" } } }
        default: { $ref: "#/components/responses/Problem" }

  /admin/trace:
    get:
      tags: [Operators]
      operationId: trace
      summary: What became of an envelope or a call (`stampgate trace`)
      security: *watchers
      parameters:
        - { name: message_id, in: query, required: true, schema: { type: string } }
        - name: inclusion
          in: query
          schema: { type: boolean }
          description: Each proof also shows its ledger entry under a checkpoint.
      responses:
        "200":
          description: Each envelope with this id, and its last 20 refusals. The id of a request or a reply finds both.
          content:
            application/json:
              schema:
                type: object
                required: [traces]
                properties:
                  traces: { type: array, items: { $ref: "#/components/schemas/Trace" } }
                  request:
                    $ref: "#/components/schemas/RequestTrace"
                    description: Present if the id is that of a request to erase a data subject.
        default: { $ref: "#/components/responses/Problem" }

  /admin/documents:
    get:
      tags: [Operators]
      operationId: documents
      summary: The signed documents that the gateway holds (`stampgate key list`)
      security: *watchers
      responses:
        "200":
          description: The newest version from each root that it follows.
          content:
            application/json:
              schema:
                type: object
                required: [held]
                properties:
                  held:
                    type: array
                    items:
                      type: object
                      required: [document, pin, at, cards, learnedAt]
                      properties:
                        document: { $ref: "#/components/schemas/SignedDocument" }
                        pin: { type: string, description: The root that was pinned when it was taken. }
                        at: { type: integer, description: "When it was taken, in milliseconds since 1970." }
                        cards:
                          {
                            type: array,
                            items: { type: object },
                            description: "The cards of all versions so far, merged.",
                          }
                        learnedAt:
                          type: object
                          description: When each public key was first taken.
                          additionalProperties: { type: integer }
        default: { $ref: "#/components/responses/Problem" }

  /admin/checkpoints:
    get:
      tags: [Operators]
      operationId: checkpoints
      summary: Each shard's signed checkpoint (`stampgate ledger checkpoint`)
      description: The gateway first asks its witnesses to cosign, and waits up to 3 s for them.
      security: *watchers
      responses:
        "200":
          description: One checkpoint for each shard.
          content:
            application/json:
              schema:
                type: object
                required: [checkpoints]
                properties:
                  checkpoints:
                    type: array
                    items:
                      type: object
                      required: [note, verifier_key, witness_key, cosigned_by, later_entries]
                      properties:
                        note: { type: string, description: "The checkpoint as a signed note, with its cosignatures." }
                        verifier_key: { type: string, description: The key that signed the note. }
                        witness_key: { type: string, description: The key to give to a public witness. }
                        cosigned_by: { type: array, items: { type: string } }
                        later_entries:
                          { $ref: "#/components/schemas/Count", description: The entries that it does not cover. }
        default: { $ref: "#/components/responses/Problem" }

  /metrics:
    get:
      tags: [Operators]
      operationId: metrics
      summary: The status, for Prometheus
      security: *watchers
      responses:
        "200": { description: operations.md lists the metrics., content: { text/plain: {} } }
        default: { $ref: "#/components/responses/Problem" }

  /admin/redrive:
    post:
      tags: [Operators]
      operationId: redrive
      summary: Queue parked envelopes again (`stampgate redrive`)
      description: With `digest`, the answer is 409 `out-of-order` if that envelope would overtake one that is parked as `recovering`.
      security: &admins [{ operator: [operator] }]
      parameters:
        - name: peer
          in: query
          schema: { $ref: "#/components/schemas/Identity" }
          description: Only those for this peer.
        - { $ref: "#/components/parameters/digest" }
        - name: since
          in: query
          schema: { $ref: "#/components/schemas/Time" }
          description: Also those that were delivered from this time on, if their content is still held.
      responses:
        "200":
          description: How many were queued.
          content:
            application/json:
              schema:
                { type: object, required: [redriven], properties: { redriven: { $ref: "#/components/schemas/Count" } } }
        default: { $ref: "#/components/responses/Problem" }

  /admin/discard:
    post:
      tags: [Operators]
      operationId: discard
      summary: Give up envelopes that wait for a peer (`stampgate discard`)
      security: *admins
      parameters:
        - { name: peer, in: query, required: true, schema: { $ref: "#/components/schemas/Identity" } }
        - { $ref: "#/components/parameters/digest" }
        - { name: state, in: query, schema: { enum: [queued, parked] }, description: "By default, both." }
        - name: as_of
          in: query
          schema: { type: string }
          description: The `ledger_heads` of a status, joined by commas. What was queued or parked after that status is spared.
      responses:
        "200":
          description: How many were discarded.
          content:
            application/json:
              schema:
                type: object
                required: [discarded]
                properties: { discarded: { $ref: "#/components/schemas/Count" } }
        default: { $ref: "#/components/responses/Problem" }

  /admin/queues/{peer}/{name}:
    delete:
      tags: [Operators]
      operationId: deleteQueueOfPeer
      summary: Delete a hub's work queue
      security: *admins
      parameters:
        - { name: peer, in: path, required: true, schema: { $ref: "#/components/schemas/Identity" } }
        - { $ref: "#/components/parameters/queue" }
      responses:
        "204": { description: "The queue is gone, and a pull would create a new one." }
        default: { $ref: "#/components/responses/Problem" }

  /admin/erase:
    post:
      tags: [Operators]
      operationId: erase
      summary: Erase an envelope, here and at every later gateway (`stampgate erase`)
      description: |
        Give `message_id` or `digest`, or the answer is 400. If several envelopes match, the answer is 409 `id-conflict`
        until `digest` and `origin` single one out.
      security: *admins
      parameters:
        - { name: message_id, in: query, schema: { type: string } }
        - { $ref: "#/components/parameters/digest" }
        - { name: origin, in: query, schema: { $ref: "#/components/schemas/Identity" }, description: Who published it. }
      responses:
        "200":
          description: The content is erased here, and later holders will be asked.
          content:
            application/json:
              schema:
                type: object
                required: [erased]
                properties:
                  erased: { type: array, items: { $ref: "#/components/schemas/Erased" } }
        default: { $ref: "#/components/responses/Problem" }

  /admin/data-subjects/trace:
    post:
      tags: [Operators]
      operationId: traceDataSubject
      summary: Who has had data about a person (`stampgate trace --data-subject`)
      security: *admins
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [data_subject]
              properties:
                data_subject: { type: string, description: "One id, such as `P1001` or `acme:P1001`." }
      responses:
        "200":
          description: The lists are empty if the id matches nothing. The proofs disclose whom they are about.
          content: { application/json: { schema: { $ref: "#/components/schemas/SubjectTrace" } } }
        default: { $ref: "#/components/responses/Problem" }

  /admin/data-subjects/erase:
    post:
      tags: [Operators]
      operationId: eraseDataSubject
      summary: Erase a person at every gateway (`stampgate erase --data-subject`)
      description: The answer is 403 `not-your-subject` for another organisation's id, and 404 if the id matches nothing.
      security: *admins
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [data_subject]
              properties:
                data_subject: { type: string, description: "One id, such as `P1001` or `acme:P1001`." }
                dry_run: { type: boolean, description: Only say what the request would cover. }
                force: { type: boolean, description: Make the request even if the id matches nothing. }
      responses:
        "200":
          description: What the request covers. That has been erased here, and the peers will be asked.
          content: { application/json: { schema: { $ref: "#/components/schemas/SubjectTrace" } } }
        default: { $ref: "#/components/responses/Problem" }

  /admin/clock/confirm:
    post:
      tags: [Operators]
      operationId: confirmClock
      summary: Declare that the gateway's clock is right (`stampgate clock confirm`)
      security: *admins
      responses:
        "200":
          description: The gateway now goes by its clock.
          content:
            application/json:
              schema:
                type: object
                required: [time]
                properties:
                  time: { $ref: "#/components/schemas/Time" }
                  set_back_from:
                    { $ref: "#/components/schemas/Time", description: Present if the ledger was dated ahead. }
        default: { $ref: "#/components/responses/Problem" }

  /admin/ledger:
    get:
      tags: [Operators]
      operationId: exportLedger
      summary: Export the ledger (`stampgate ledger export`)
      description: The ledger first records who asks for the export.
      security: [{ operator: [auditor] }]
      parameters:
        - { name: since, in: query, schema: { $ref: "#/components/schemas/Time" }, description: From this time. }
        - { name: until, in: query, schema: { $ref: "#/components/schemas/Time" }, description: Before this time. }
        - name: ties
          in: query
          schema: { type: string, examples: ["0:1200,1:1350"] }
          description: Shards with the last entries of earlier exports. The export proves that it has the same history.
      responses:
        "200": { description: "An export, as ledger-format.md defines it.", content: { application/x-ndjson: {} } }
        default: { $ref: "#/components/responses/Problem" }

  /admin/prune:
    post:
      tags: [Operators]
      operationId: prune
      summary: Drop the ledger entries that an export holds (`stampgate ledger prune`)
      description: The answer is 409 `export-mismatch` if the export is not of this ledger, or does not begin where it does.
      security: *admins
      requestBody:
        required: true
        description: The export's line of type `head`.
        content: { application/json: { schema: { type: object } } }
      responses:
        "200":
          description: How many entries were dropped.
          content:
            application/json:
              schema:
                { type: object, required: [pruned], properties: { pruned: { $ref: "#/components/schemas/Count" } } }
        default: { $ref: "#/components/responses/Problem" }

  /admin/backup:
    get:
      tags: [Operators]
      operationId: backup
      summary: Copy the store (`stampgate backup`)
      description: Only on Node with SQLite. Elsewhere the answer is 404.
      security: *admins
      responses:
        "200": { description: The file that `stampgate restore` takes., content: { application/octet-stream: {} } }
        default: { $ref: "#/components/responses/Problem" }

  /admin/reload:
    post:
      tags: [Operators]
      operationId: reload
      summary: Read the gateway's folder again
      description: Only on Node. If the folder is unsound, the answer is 409 `reload-refused` and the old settings stay.
      security: *admins
      responses:
        "200":
          description: The folder's settings are in force.
          content:
            application/json:
              schema: { type: object, required: [reloaded], properties: { reloaded: { const: true } } }
        default: { $ref: "#/components/responses/Problem" }

  /healthz:
    get:
      tags: [Health]
      operationId: health
      summary: Whether the process answers
      security: []
      responses:
        "200":
          description: It answers.
          content:
            application/json:
              schema:
                type: object
                required: [status]
                properties:
                  status: { const: ok }
                  built_at:
                    { type: integer, description: "On a Worker, when it was built, in milliseconds since 1970." }
        "503": { $ref: "#/components/responses/Problem", description: A Worker cannot run with its settings. }

  /readyz:
    get:
      tags: [Health]
      operationId: readiness
      summary: Whether the gateway would admit an envelope now
      security: []
      parameters:
        - name: ignore
          in: query
          description: Answer 200 also while the store is full, when the gateway still delivers to subscribers.
          schema: { const: store-full }
      responses:
        "200":
          description: It would.
          content:
            application/json:
              schema: { type: object, required: [status], properties: { status: { const: ready } } }
        "503": { $ref: "#/components/responses/Problem" }

components:
  securitySchemes:
    peer:
      { type: http, scheme: bearer, description: "A peer's token, or a JWT signed with its key, as api.md describes." }
    operator:
      type: http
      scheme: bearer
      description: |
        A named token, a JWT from the organisation's login, or a shared token from secrets/. Each operation names the lowest
        role that may use it: viewer, auditor or operator. operators.md explains them.

  parameters:
    dataSubject:
      name: Stampgate-Data-Subject
      in: header
      schema: { type: string, examples: ["P1001, lab:77"] }
      description: Whom it is about, joined by commas. Percent-encode percent signs and everything beyond ASCII.
    topic: { name: topic, in: path, required: true, schema: { $ref: "#/components/schemas/Topic" } }
    queue: { name: name, in: path, required: true, schema: { $ref: "#/components/schemas/QueueName" } }
    digest: { name: digest, in: query, schema: { $ref: "#/components/schemas/Hash" }, description: Only this envelope. }

  headers:
    Retry-After:
      { schema: { type: integer }, description: "With 429 and 503: send the request again after this many seconds." }

  responses:
    Answer:
      description: The results have been committed to the store.
      headers:
        Stampgate-Pipeline:
          { required: true, schema: { type: integer }, description: How many batches a link may have in flight. }
      content: { application/json: { schema: { $ref: "#/components/schemas/Answer" } } }
    RefusalOrProblem:
      description: A single envelope was refused, and its result says why. Or the request failed as a whole.
      headers: { Retry-After: { $ref: "#/components/headers/Retry-After" } }
      content:
        application/json: { schema: { $ref: "#/components/schemas/Answer" } }
        application/problem+json: { schema: { $ref: "#/components/schemas/Problem" } }
    Problem:
      description: The request failed.
      headers: { Retry-After: { $ref: "#/components/headers/Retry-After" } }
      content: { application/problem+json: { schema: { $ref: "#/components/schemas/Problem" } } }
    LeaseResults:
      description: The answers have been committed to the store.
      content:
        application/json:
          schema:
            type: object
            required: [done, ignored]
            properties:
              done: { $ref: "#/components/schemas/Count" }
              ignored:
                type: array
                items:
                  type: object
                  required: [lease, code]
                  properties:
                    lease: { $ref: "#/components/schemas/Lease" }
                    code: { enum: [lease-ended, unknown-lease] }
    FromService:
      description: |
        The service's own status, headers and body. If `Stampgate-Error` is set, a gateway failed the call instead, and the
        body is a `Problem`. calls.md lists the failures.
      headers:
        Stampgate-Error: { schema: { $ref: "#/components/schemas/Code" } }
        Stampgate-Message-Id: { schema: { type: string }, description: The message id of the request envelope. }
        Stampgate-Digest:
          { schema: { $ref: "#/components/schemas/Hash" }, description: "Its digest, once it has been admitted." }
      content: { "*/*": {} }

  schemas:
    SignedDocument:
      description: One version of a gateway's cards, or of a directory. wire-format.md specifies it.
      type: object
      required: [type, id, version, root, sha256, signature]
      properties:
        type: { enum: [cards, directory] }
        id: { $ref: "#/components/schemas/Identity" }
        version: { type: integer, minimum: 1 }
        root: { type: string, description: The signer's public key in base64. }
        sha256: { $ref: "#/components/schemas/Hash" }
        signature: { $ref: "#/components/schemas/Signature" }
        body: { type: object }
    Swap:
      type: object
      required: [have]
      properties:
        have:
          description: For each document that the sender follows, by a hash of its type, id and root, the version that it holds or 0.
          type: object
          additionalProperties:
            type: object
            required: [version]
            properties:
              version: { $ref: "#/components/schemas/Count" }
              sha256: { $ref: "#/components/schemas/Hash" }
        documents: { type: array, maxItems: 256, items: { $ref: "#/components/schemas/SignedDocument" } }
    Count: { type: integer, minimum: 0 }
    Counts: { type: object, additionalProperties: { $ref: "#/components/schemas/Count" } }
    Code: { type: string, pattern: "^[a-z0-9_-]{1,64}$", examples: [no-route] }
    Hash: { type: string, pattern: "^[0-9a-f]{64}$" }
    Identity: { type: string, pattern: "^[a-z0-9][a-z0-9._:-]{0,254}$", examples: [acme.hub] }
    Identities: { type: array, items: { $ref: "#/components/schemas/Identity" } }
    DataSubject: { type: string, maxLength: 255, examples: ["acme:P1001"] }
    KeyId: { type: string, pattern: "^[0-9a-f]{16}$" }
    Signature: { type: string, pattern: "^[A-Za-z0-9+/]{86}==$" }
    Time: { type: string, format: date-time, examples: ["2026-12-31T09:30:00.000Z"] }
    Topic: { type: string, minLength: 1, maxLength: 255, examples: [trades.executed] }
    Location: { type: string, description: "An ISO 3166-1 alpha-2 code, `EU`, `EEA` or `any`." }
    Residency: { type: string, description: "A location, or several joined by commas.", examples: ["CH,EU"] }
    Classification: { enum: [public, internal, confidential, restricted] }
    ModelClass: { enum: [frontier-ok, local-only, none] }
    Ttl: { type: integer, minimum: 1, maximum: 4294967295 }
    QueueName: { type: string, pattern: "^[A-Za-z0-9._-]{1,128}$", examples: [billing] }
    Lease: { type: string, maxLength: 256, description: An opaque name for one attempt at an envelope or a notice. }
    Leases: { type: array, maxItems: 1000, items: { $ref: "#/components/schemas/Lease" } }
    LeaseSeconds: { type: number, minimum: 1, maximum: 43200 }
    DeliveryState: { enum: [queued, parked, lost, expired, discarded, delivered] }

    Problem:
      description: A problem document, as in RFC 9457.
      type: object
      required: [type, title, status, code, detail]
      properties:
        type: { const: "about:blank" }
        title: { type: string }
        status: { type: integer }
        code: { $ref: "#/components/schemas/Code", description: Stable. Programs should branch on this. }
        detail: { type: string, description: "The cause and the next step, for people." }
        path: { type: string, description: The field or parameter at fault. }

    AnyEnvelope:
      anyOf:
        - { $ref: "#/components/schemas/Envelope" }
        - { type: object, title: A Myelin envelope, required: [id, source, type, timestamp, sovereignty, signed_by] }

    Envelope:
      description: An envelope as a gateway writes it. wire-format.md has all its rules, and the other spellings that are read.
      type: object
      required: [meta, payload_type]
      properties:
        meta:
          type: object
          required: [message_id, publisher_instance_id, topic, published_at_ns]
          properties:
            message_id: { type: string, minLength: 1, maxLength: 255 }
            publisher_instance_id: { type: string, minLength: 1 }
            topic: { $ref: "#/components/schemas/Topic" }
            published_at_ns: { type: string, pattern: "^[0-9]+$", description: Nanoseconds since 1970. }
            correlation_id: { type: string }
            causation_id: { type: string }
          additionalProperties: { description: The other fields of `MessageMeta` in proto/. }
        payload_type: { type: string, minLength: 1 }
        payload: { type: string, contentEncoding: base64 }
        sovereignty:
          description: The policy. An unsigned envelope without one gets that of the hub's label.
          type: object
          required: [classification, residency, model_class, ttl_seconds]
          properties:
            classification: { $ref: "#/components/schemas/Classification" }
            residency: { $ref: "#/components/schemas/Residency" }
            model_class: { $ref: "#/components/schemas/ModelClass" }
            ttl_seconds: { $ref: "#/components/schemas/Ttl" }
        attributes:
          description: Only in an unsigned envelope. A signed one carries them in `unknown_fields`.
          type: object
          additionalProperties: { type: string }
        derived_from: { $ref: "#/components/schemas/Hash" }
        salt: { type: string, contentEncoding: base64 }
        signed_by: { type: array, maxItems: 16, items: { $ref: "#/components/schemas/Stamp" } }
        unknown_fields: { type: string, contentEncoding: base64 }

    Stamp:
      type: object
      required: [identity, location, to, to_location, at, key_id, signature]
      properties:
        identity: { $ref: "#/components/schemas/Identity" }
        location: { $ref: "#/components/schemas/Location" }
        to: { $ref: "#/components/schemas/Identity" }
        to_location: { $ref: "#/components/schemas/Location" }
        at: { $ref: "#/components/schemas/Time" }
        stamped_by:
          { $ref: "#/components/schemas/Identity", description: The gateway that signed for a hub without a key. }
        key_id: { $ref: "#/components/schemas/KeyId" }
        signature: { $ref: "#/components/schemas/Signature" }

    Pulled:
      type: object
      required: [messages, erasures]
      properties:
        messages:
          type: array
          items:
            type: object
            required: [lease, attempt, digest, origin, attributes, envelope]
            properties:
              lease: { $ref: "#/components/schemas/Lease" }
              attempt: { type: integer, minimum: 1 }
              digest: { $ref: "#/components/schemas/Hash" }
              origin: { $ref: "#/components/schemas/Identity", description: The identity of the first stamp. }
              attributes: { type: object, additionalProperties: { type: string } }
              envelope: { $ref: "#/components/schemas/AnyEnvelope" }
        erasures:
          description: Notices that an envelope or a data subject has been erased.
          type: array
          items:
            oneOf:
              - type: object
                required: [lease, digest, message_id, topic]
                properties:
                  lease: { $ref: "#/components/schemas/Lease" }
                  digest: { $ref: "#/components/schemas/Hash" }
                  message_id: { type: string }
                  topic: { type: string }
                  origin:
                    $ref: "#/components/schemas/Identity"
                    description: Present if another publisher's envelope may have the same digest.
              - type: object
                required: [lease, type, data_subject, request_id, published_until]
                properties:
                  lease: { $ref: "#/components/schemas/Lease" }
                  type: { const: erased-subject }
                  data_subject: { $ref: "#/components/schemas/DataSubject" }
                  request_id: { $ref: "#/components/schemas/Hash" }
                  published_until: { $ref: "#/components/schemas/Time" }

    Answer:
      type: object
      required: [results, receipts]
      properties:
        results:
          type: array
          items: { $ref: "#/components/schemas/Result" }
          description: "One for each envelope, in order."
        receipts:
          type: array
          items: { $ref: "#/components/schemas/Receipt" }
          description: Together they cover each envelope once.
        statement: { $ref: "#/components/schemas/Greeting" }
        links:
          description: Beside a statement, the gateway's own links to the caller, such as `push` and `pull`. It is not signed.
          type: array
          items: { type: string }

    Result:
      description: |
        Only a hub that the gateway vouches for gets `released` and `withheld`. If the policy bars every destination, the
        envelope is refused with the first one's code. A destination that is already in the chain is passed over.
      type: object
      required: [status]
      properties:
        status: { enum: [accepted, duplicate, refused] }
        digest: { $ref: "#/components/schemas/Hash" }
        released: { $ref: "#/components/schemas/Identities" }
        withheld: { $ref: "#/components/schemas/Withheld" }
        code: { $ref: "#/components/schemas/Code", description: Why it was refused. }
        message: { type: string }
        path: { type: string, description: The field at fault. }
        stamp: { $ref: "#/components/schemas/Count", description: The index of the stamp at fault. }
        retry_after: { type: number, description: "For a file that has no room now, the seconds to wait." }
        upload: { type: string, description: "With `parts-missing`, the ticket for `/v1/parts`." }
        lacking: { type: array, items: { $ref: "#/components/schemas/Count" }, description: The parts to put. }

    Withheld:
      type: array
      items:
        type: object
        required: [peer, code]
        properties:
          peer: { $ref: "#/components/schemas/Identity" }
          code: { $ref: "#/components/schemas/Code" }

    Receipt:
      description: wire-format.md says how to verify it.
      type: object
      required: [by, key_id, location, at, signature, from, ledger_head, entries]
      properties:
        by: { $ref: "#/components/schemas/Identity" }
        key_id: { $ref: "#/components/schemas/KeyId" }
        location: { $ref: "#/components/schemas/Location" }
        at: { $ref: "#/components/schemas/Time" }
        signature: { $ref: "#/components/schemas/Signature" }
        from: { $ref: "#/components/schemas/Identity" }
        ledger_head: { $ref: "#/components/schemas/Hash" }
        entries:
          type: array
          items:
            type: object
            required: [index, status]
            properties:
              index: { $ref: "#/components/schemas/Count" }
              status: { enum: [accepted, duplicate, refused] }
              code: { $ref: "#/components/schemas/Code" }
              digest: { $ref: "#/components/schemas/Hash" }
              last_signature: { $ref: "#/components/schemas/Signature" }

    Greeting:
      description: The gateway's signed statement of who and where it is, in answer to an empty batch. api.md says how to verify it.
      type: object
      required: [by, key_id, location, at, signature, to, until, known_keys]
      properties:
        by: { $ref: "#/components/schemas/Identity" }
        key_id: { $ref: "#/components/schemas/KeyId" }
        location: { $ref: "#/components/schemas/Location", description: The place that the key is bound to. }
        at: { $ref: "#/components/schemas/Time", description: The gateway's clock. }
        signature: { $ref: "#/components/schemas/Signature" }
        to: { $ref: "#/components/schemas/Identity", description: The caller. }
        until:
          $ref: "#/components/schemas/Time"
          description: "60 s later, or sooner if the gateway switches keys before then."
        known_keys:
          description: The caller's present and future keys that the gateway knows, and that are neither retired nor revoked.
          type: array
          items: { $ref: "#/components/schemas/KeyId" }
        documents:
          type: string
          maxLength: 64
          description: It changes whenever the gateway holds other signed documents. It is absent if the gateway follows no root.
        run:
          type: string
          maxLength: 64
          description: It changes whenever the gateway starts, and so whenever it may have another store.
        features:
          description: What the gateway can do beyond release 0.2.0.
          type: array
          items: { type: string, examples: [recovery] }
        store:
          type: string
          description: Names the gateway's store. It changes whenever that store may have lost history, and may change at other times.

    CallFailure:
      type: object
      required: [code, by, leg]
      properties:
        digest: { $ref: "#/components/schemas/Hash", description: That of the request. }
        topic: { $ref: "#/components/schemas/Topic" }
        code: { $ref: "#/components/schemas/Code" }
        by: { $ref: "#/components/schemas/Identity", description: The gateway at which the call failed. }
        leg: { enum: [request, reply] }
        stage:
          enum: [queued, sent, taken]
          description: For a call that nobody refused, how far `by` had got with that leg. It was never sent, sent without a confirmation, or taken.
        to:
          {
            $ref: "#/components/schemas/Identity",
            description: "With `stage`, the next gateway. It is absent if the next party is a hub.",
          }

    Completeness:
      description: How complete a history is. Go by that of its first page.
      type: object
      required: [depth]
      properties:
        depth:
          $ref: "#/components/schemas/Count"
          description: >-
            With 8 the history is complete. Otherwise the gateway is waiting for partners of its own, and speaks for only
            this many gateways along any chain. Ask again later.
        doubts_before:
          type: number
          description: The history is complete for envelopes that were sent after this time, in milliseconds since 1970.
        no_subjects:
          type: boolean
          description: No envelope with a data subject has ever passed between the two gateways.

    History:
      description: One page of what has passed between a restored gateway and a partner.
      type: object
      required: [made, received, envelopes]
      properties:
        made:
          description: The erasure requests that the partner has made of the restored gateway, signed afresh. Those for a data subject are here whichever of the two passed them on.
          type: array
          maxItems: 200
          items: { $ref: "#/components/schemas/AnyErasureRequest" }
        received:
          description: Those that the restored gateway has made of the partner, as it signed them.
          type: array
          maxItems: 200
          items:
            type: object
            required: [request, expires_at]
            properties:
              request: { $ref: "#/components/schemas/ErasureRequest" }
              expires_at: { type: number, description: "When the envelope expires, in milliseconds since 1970." }
        envelopes:
          description: The envelopes that the restored gateway may have forgotten sending.
          type: array
          maxItems: 200
          items:
            type: object
            required: [digest, message_id, topic, origin, expires_at]
            properties:
              digest: { $ref: "#/components/schemas/Hash" }
              message_id: { type: string }
              topic: { $ref: "#/components/schemas/Topic" }
              origin: { $ref: "#/components/schemas/Identity" }
              expires_at: { type: number, description: In milliseconds since 1970. }

    ErasureRequest:
      description: ledger-format.md says how it is signed.
      type: object
      required: [by, key_id, location, at, signature, to, digest, message_id, topic]
      properties:
        by: { $ref: "#/components/schemas/Identity" }
        key_id: { $ref: "#/components/schemas/KeyId" }
        location: { $ref: "#/components/schemas/Location" }
        at: { $ref: "#/components/schemas/Time" }
        signature: { $ref: "#/components/schemas/Signature" }
        to: { $ref: "#/components/schemas/Identity" }
        digest: { $ref: "#/components/schemas/Hash" }
        message_id: { type: string }
        topic: { $ref: "#/components/schemas/Topic" }
        origin:
          {
            $ref: "#/components/schemas/Identity",
            description: "The request applies only to an envelope of this origin.",
          }
        through:
          $ref: "#/components/schemas/Identities"
          description: The request applies only to an envelope that has also passed through all of these gateways.

    AnyErasureRequest:
      oneOf:
        - { $ref: "#/components/schemas/ErasureRequest" }
        - description: A request to erase a data subject, with what shows whom it is about.
          type: object
          required: [subject_request, data_subject, salt]
          properties:
            subject_request: { $ref: "#/components/schemas/SubjectRequest" }
            data_subject: { $ref: "#/components/schemas/DataSubject" }
            salt: { type: string, pattern: "^[0-9a-f]{32}$" }
            since:
              $ref: "#/components/schemas/Time"
              description: When the oldest data about the person that the two gateways have exchanged was published.

    SubjectRequest:
      description: ledger-format.md says how it is signed.
      type: object
      required: [by, key_id, location, at, signature, digest, until]
      properties:
        by: { $ref: "#/components/schemas/Identity" }
        key_id: { $ref: "#/components/schemas/KeyId" }
        location: { $ref: "#/components/schemas/Location" }
        at: { $ref: "#/components/schemas/Time" }
        signature: { $ref: "#/components/schemas/Signature" }
        digest: { $ref: "#/components/schemas/Hash", description: The request id. }
        until: { $ref: "#/components/schemas/Time", description: It covers what was published up to this time. }

    ErasureAnswers:
      type: array
      items:
        type: object
        required: [digest]
        properties:
          digest: { $ref: "#/components/schemas/Hash" }
          origin: { $ref: "#/components/schemas/Identity", description: "The request's, if it has one." }
          code: { $ref: "#/components/schemas/Code", description: Why the gateway will not confirm. }
          confirmations:
            description: The gateway's own first, and then those of later gateways.
            type: array
            maxItems: 100
            items: { $ref: "#/components/schemas/Confirmation" }

    Holders:
      type: array
      items:
        type: object
        required: [peer, state]
        properties:
          peer: { $ref: "#/components/schemas/Identity" }
          state: { enum: [confirmed, told, pending, unable] }
          code: { $ref: "#/components/schemas/Code" }
          via:
            $ref: "#/components/schemas/Identity"
            description: "For a gateway beyond a partner, the partner that it is known through."
          subscriptions:
            description: For a hub, its subscriptions that have not been told. Those without a name are one empty string.
            type: array
            items: { type: string }
          queues:
            description: For a hub, its work queues that have not been told.
            type: array
            items: { $ref: "#/components/schemas/QueueName" }

    SubjectTrace:
      type: object
      required: [data_subject, stored, exchanges, forgotten, requests]
      properties:
        data_subject: { $ref: "#/components/schemas/DataSubject" }
        stored: { $ref: "#/components/schemas/Count", description: The envelopes whose content is stored here. }
        exchanges:
          type: array
          items:
            type: object
            required: [peer, role, topic, count, first, last]
            properties:
              peer: { $ref: "#/components/schemas/Identity" }
              role: { enum: [sender, recipient, possible-recipient] }
              topic: { type: string }
              purpose: { type: string }
              count: { $ref: "#/components/schemas/Count" }
              first: { $ref: "#/components/schemas/Time" }
              last: { $ref: "#/components/schemas/Time" }
        forgotten:
          $ref: "#/components/schemas/Identities"
          description: The peers that may have had data about the person in history that the store has lost.
        requests:
          { type: array, items: { $ref: "#/components/schemas/RequestTrace" }, description: The earlier requests. }
        request: { $ref: "#/components/schemas/RequestTrace", description: The request that this call has made. }

    RequestTrace:
      description: How far a request to erase a data subject has got.
      type: object
      required: [request_id, by, published_until, holders]
      properties:
        request_id: { $ref: "#/components/schemas/Hash" }
        by: { $ref: "#/components/schemas/Identity" }
        operator: { $ref: "#/components/schemas/Operator" }
        published_until: { $ref: "#/components/schemas/Time" }
        holders: { $ref: "#/components/schemas/Holders" }
        erased_at: { $ref: "#/components/schemas/Time", description: Absent until all that it covers is erased here. }
        proof:
          { type: object, description: "For verify-chain, as ledger-format.md defines it. It comes with `erased_at`." }

    Confirmation:
      description: A gateway's signed statement that it holds no content of an envelope.
      type: object
      required: [by, key_id, location, at, signature, digest, erased_at, onward]
      properties:
        by: { $ref: "#/components/schemas/Identity" }
        key_id: { $ref: "#/components/schemas/KeyId" }
        location: { $ref: "#/components/schemas/Location" }
        at: { $ref: "#/components/schemas/Time" }
        signature: { $ref: "#/components/schemas/Signature" }
        digest: { $ref: "#/components/schemas/Hash" }
        erased_at: { $ref: "#/components/schemas/Time" }
        of_subject: { const: true, description: The digest is the id of a request to erase a data subject. }
        onward:
          description: The gateways after it, by how they have answered so far.
          type: object
          required: [confirmed, pending, unable]
          properties:
            confirmed: { $ref: "#/components/schemas/Identities" }
            pending: { $ref: "#/components/schemas/Identities" }
            unable: { $ref: "#/components/schemas/Identities" }

    Erased:
      type: object
      required: [digest, already]
      properties:
        digest: { $ref: "#/components/schemas/Hash" }
        already: { type: boolean, description: Whether it had been erased on request before. }
        cancelled: { $ref: "#/components/schemas/Identities", description: The peers that were still waiting for it. }
        passed_to: { $ref: "#/components/schemas/Identities", description: The peers that will be told to erase it. }
        still_held_by:
          $ref: "#/components/schemas/Identities"
          description: The holders before this gateway. An erasure travels only forwards, so they keep their copies.
        forgotten:
          { const: true, description: "The gateway lost the envelope in a restore, and passes the request on." }

    Erasure:
      description: Present if the envelope was erased on request. erasure.md explains the states.
      type: object
      required: [by, at, holders]
      properties:
        by: { type: string, description: Who asked. }
        operator: { $ref: "#/components/schemas/Operator" }
        at: { $ref: "#/components/schemas/Time" }
        again: { const: true, description: "The erasure was repeated at that time, after a restore." }
        still_held_by:
          $ref: "#/components/schemas/Identities"
          description: The holders before this gateway. An erasure travels only forwards, so they keep their copies.
        request_id:
          $ref: "#/components/schemas/Hash"
          description: The request to erase a data subject that covered the envelope.
        holders: { $ref: "#/components/schemas/Holders" }
        confirmations:
          { type: array, items: { $ref: "#/components/schemas/Confirmation" }, description: Only in a trace. }

    Proof:
      type: object
      description: "Only in a trace: a proof for verify-chain, as ledger-format.md defines it. Absent once the ledger is pruned."

    Operator:
      description: The operator of this gateway who did it. Hubs are not told.
      type: object
      required: [name, via]
      properties:
        name: { type: string }
        via: { enum: [token, login, admin-token, unauthenticated] }
        sub: { type: string, description: "For a login, the claim `sub` if it differs from the name." }

    Destination:
      type: object
      required: [peer, state, at]
      properties:
        peer: { $ref: "#/components/schemas/Identity" }
        state: { $ref: "#/components/schemas/DeliveryState" }
        queue:
          {
            $ref: "#/components/schemas/QueueName",
            description: Present if this row is about one of the peer's queues.,
          }
        attempts: { $ref: "#/components/schemas/Count", description: How often that queue has leased it. }
        code: { $ref: "#/components/schemas/Code", description: Why it was parked. }
        retries: { const: true, description: "It is parked, and a link tries it again by itself." }
        at: { $ref: "#/components/schemas/Time" }
        fetched: { enum: [none, part, all], description: How much of a file a hub has been sent. }
        proof: { $ref: "#/components/schemas/Proof" }

    Trace:
      type: object
      required: [status, message_id, digest, topic, from, destinations, withheld]
      properties:
        status:
          enum: [accepted, refused, forgotten]
          description: A `forgotten` envelope was lost in a restore. Only such an envelope has no `policy`.
        code: { $ref: "#/components/schemas/Code", description: Why it was refused. }
        message_id: { type: string }
        digest: { $ref: "#/components/schemas/Hash" }
        topic: { $ref: "#/components/schemas/Topic" }
        policy:
          type: object
          required: [classification, residency, model_class]
          properties:
            classification: { $ref: "#/components/schemas/Classification" }
            residency: { $ref: "#/components/schemas/Residency" }
            model_class: { $ref: "#/components/schemas/ModelClass" }
            expires_at: { type: [number, "null"], description: In milliseconds since 1970. }
            expires_ns: { type: string, description: "The exact moment, in nanoseconds." }
        from: { $ref: "#/components/schemas/Identities", description: The peers that it came from. }
        at: { $ref: "#/components/schemas/Time" }
        erased_at: { $ref: "#/components/schemas/Time" }
        proof: { $ref: "#/components/schemas/Proof" }
        destinations: { type: array, items: { $ref: "#/components/schemas/Destination" } }
        withheld: { $ref: "#/components/schemas/Withheld" }
        erasure: { $ref: "#/components/schemas/Erasure" }
        actions:
          description: The last eight redrives and discards by operators, oldest first.
          type: array
          items:
            type: object
            required: [type, peer, at, operator]
            properties:
              type: { enum: [redriven, discarded] }
              peer: { $ref: "#/components/schemas/Identity" }
              at: { $ref: "#/components/schemas/Time" }
              operator: { $ref: "#/components/schemas/Operator" }
        derivatives:
          description: The envelopes derived from it that this gateway has admitted.
          type: array
          items:
            type: object
            required: [message_id, digest, topic]
            properties:
              message_id: { type: string }
              digest: { $ref: "#/components/schemas/Hash" }
              topic: { $ref: "#/components/schemas/Topic" }
              erased_at: { $ref: "#/components/schemas/Time" }
        call:
          description: For a request, how its call ended.
          type: object
          required: [state, deadline]
          properties:
            state: { enum: [waiting, answered, failed, timed-out, uncollected, cancelled, broken] }
            deadline: { $ref: "#/components/schemas/Time" }
            reply_digest: { $ref: "#/components/schemas/Hash" }
            failure: { $ref: "#/components/schemas/CallFailure" }
            streamed:
              description: How much of a streamed reply this gateway has admitted.
              type: object
              required: [pieces, bytes]
              properties:
                { pieces: { $ref: "#/components/schemas/Count" }, bytes: { $ref: "#/components/schemas/Count" } }
            allowed_by:
              description: The rules that allowed the request, as in the ledger.
              type: object
              required: [route]
              properties:
                route: { $ref: "#/components/schemas/Count" }
                paths: { type: string }
                tools: { type: string }
                tool: { type: string }
                mcp: { enum: [resources, prompts, protocol] }
        refused_by:
          description: For a request that a route's rules refused.
          type: object
          required: [route, setting]
          properties:
            { route: { $ref: "#/components/schemas/Count" }, setting: { enum: [paths, tools, resources, prompts] } }
        reply_to: { $ref: "#/components/schemas/Hash", description: "For a reply, the digest of its request." }

    Positions:
      type: array
      maxItems: 1000
      items: { $ref: "#/components/schemas/Count" }
      description: Places in the sender's feed for the receiver.

    SignedFor:
      type: array
      maxItems: 1000
      items:
        type: object
        required: [position, digest, topic]
        properties:
          position: { $ref: "#/components/schemas/Count" }
          digest: { $ref: "#/components/schemas/Hash" }
          topic: { $ref: "#/components/schemas/Topic" }

    SearchPage:
      description: The part of the feed that a question covers. Return it unchanged with the answer.
      type: object
      required: [after, before, urgent, empty]
      properties:
        after: { $ref: "#/components/schemas/Count" }
        before: { $ref: "#/components/schemas/Count" }
        urgent: { type: boolean }
        empty: { type: boolean }

    Fault:
      type: object
      required: [code, message]
      properties:
        code: { $ref: "#/components/schemas/Code" }
        message: { type: string }

    Status:
      type: object
      required:
        [
          gateway,
          shards,
          problems,
          store_bytes,
          store_limit_bytes,
          ledger_entries,
          ledger_heads,
          decisions,
          traffic,
          peers,
          witnesses,
        ]
      properties:
        gateway: { $ref: "#/components/schemas/Identity" }
        location: { $ref: "#/components/schemas/Location", description: Absent if the gateway has no current key. }
        shards: { type: integer, minimum: 1 }
        problems:
          type: array
          items: { $ref: "#/components/schemas/Fault" }
          description: What stops admission or needs an operator. Not every problem makes `/readyz` fail.
        store_bytes: { $ref: "#/components/schemas/Count" }
        store_limit_bytes: { $ref: "#/components/schemas/Count", description: For all shards together. }
        store_free_bytes: { $ref: "#/components/schemas/Count", description: "On the disk, where that can be known." }
        store_seconds_left:
          { type: number, description: Until the store is full at its present rate. Absent while it does not grow. }
        ledger_entries: { $ref: "#/components/schemas/Count", description: All that were ever written. }
        ledger_heads:
          {
            type: array,
            items: { $ref: "#/components/schemas/Count" },
            description: The number of each shard's last entry.,
          }
        postdated_to:
          type: string
          format: date-time
          description: The latest date that the gateway has signed under a clock that was ahead, until that date has passed.
        decisions:
          $ref: "#/components/schemas/Counts"
          description: "Under `accepted`, `duplicate`, `refused CODE` and `withheld CODE`."
        peers: { type: array, items: { $ref: "#/components/schemas/PeerStatus" } }
        traffic:
          description: The last hour in slots of five minutes, oldest first. The last slot is still running.
          type: array
          items:
            type: object
            required: [from, accepted, refused, withheld, delivered, expired]
            properties:
              withheld: { $ref: "#/components/schemas/Count" }
              from: { $ref: "#/components/schemas/Time" }
              accepted: { $ref: "#/components/schemas/Count" }
              refused: { $ref: "#/components/schemas/Count" }
              delivered: { $ref: "#/components/schemas/Count" }
              expired: { $ref: "#/components/schemas/Count" }
        witnesses:
          description: The partners and public witnesses that cosign this gateway's ledger.
          type: array
          items:
            type: object
            required: [id, state, entries_behind]
            properties:
              id: { type: string }
              state: { enum: [current, behind, waiting, refused] }
              cosigned_at: { $ref: "#/components/schemas/Time" }
              entries_behind: { $ref: "#/components/schemas/Count" }
              error: { type: string }
        replicas:
          description: Only on PostgreSQL.
          type: array
          items:
            type: object
            required: [id, state, leads, answering, sockets]
            properties:
              id: { type: string }
              state: { enum: [ready, not-ready, lost] }
              leads: { type: boolean, description: "Whether it holds the lease, and so runs the links." }
              answering: { type: boolean, description: Whether it gave this status. }
              sockets: { $ref: "#/components/schemas/Count" }
              problem: { $ref: "#/components/schemas/Fault" }

    PeerStatus:
      type: object
      required: [id, state, links, sockets, received, backlog, parked, delivered]
      properties:
        id: { $ref: "#/components/schemas/Identity" }
        location: { $ref: "#/components/schemas/Location" }
        state: { enum: [up, down, unknown, removed], description: operations.md explains the states. }
        last_contact: { $ref: "#/components/schemas/Time" }
        links:
          description: Each way that the gateway reaches the peer, or the peer the gateway.
          type: array
          items:
            type: object
            required: [via, state]
            properties:
              via: { type: string, examples: [push, pull, socket, inbound] }
              state: { enum: [up, down, idle] }
              error: { type: string }
        sockets: { $ref: "#/components/schemas/Count", description: Its open subscriptions. }
        clock_drift_seconds: { type: integer, description: Its clock minus the gateway's. }
        received: { $ref: "#/components/schemas/Count", description: The envelopes admitted from it. }
        stored_bytes: { $ref: "#/components/schemas/Count", description: The content that is held of those. }
        files:
          description: Present while files are on their way to the peer or from it.
          type: object
          required: [sending, receiving]
          properties:
            sending: { $ref: "#/components/schemas/Count" }
            receiving: { $ref: "#/components/schemas/Count" }
        dropped: { $ref: "#/components/schemas/Count", description: The messages lost at its NATS broker. }
        dropped_inexact:
          { const: true, description: "Its stream takes other subjects too, so `dropped` may be too high or too low." }
        calls_in_flight: { $ref: "#/components/schemas/Count", description: Its calls that are waiting for replies. }
        backlog: { $ref: "#/components/schemas/Count", description: The envelopes that are queued for it. }
        oldest_age_seconds: { type: number, description: How long the first of those has waited. }
        parked: { $ref: "#/components/schemas/Count" }
        parked_by_code: { $ref: "#/components/schemas/Counts" }
        retrying_by_code:
          { $ref: "#/components/schemas/Counts", description: Those parked that a link tries again by itself. }
        delivered: { $ref: "#/components/schemas/Count" }
        acknowledged_late:
          $ref: "#/components/schemas/Count"
          description: "Those delivered in time, but acknowledged after they had expired."
        expired_undelivered: { $ref: "#/components/schemas/Count" }
        discarded: { $ref: "#/components/schemas/Count" }
        queues:
          description: A hub's work queues.
          type: array
          items:
            type: object
            required: [name, topics, max_attempts, depth, oldest_age_seconds, leases, parked, parked_by_code, last_pull]
            properties:
              name: { $ref: "#/components/schemas/QueueName" }
              topics: { type: array, items: { type: string } }
              max_attempts: { type: integer, minimum: 1 }
              depth: { $ref: "#/components/schemas/Count", description: The envelopes that are waiting or leased. }
              oldest_age_seconds: { type: number, description: How long the first of those has waited. }
              leases: { $ref: "#/components/schemas/Count" }
              parked: { $ref: "#/components/schemas/Count" }
              parked_by_code: { $ref: "#/components/schemas/Counts" }
              last_pull: { $ref: "#/components/schemas/Time" }
              abandoned: { const: true, description: No worker has pulled for an hour. }
        removed_from_directory: { const: true, description: "It is still in the settings, but is cut off." }
        awaited_after_restore:
          { const: true, description: "The gateway has been restored, and is waiting for this partner's history." }
        ledger:
          description: Present if the peer's ledger has lost history in the last three days.
          type: object
          required: [finding, at, message, resent, lost]
          properties:
            finding: { enum: [restored, replaced, went-back, forked] }
            at: { $ref: "#/components/schemas/Time" }
            message: { type: string }
            resent: { $ref: "#/components/schemas/Count", description: Envelopes that it had lost and was sent again. }
            lost: { $ref: "#/components/schemas/Count", description: Those that could not be sent again. }
        erasures_pending:
          { $ref: "#/components/schemas/Count", description: The erasures that it has yet to answer for. }
        erasures_unconfirmed: { $ref: "#/components/schemas/Count", description: The erasures that it cannot confirm. }
