asyncapi: 3.0.0
id: urn:toolfleet
info:
  title: toolfleet
  version: "1"
  description: |
    Runs an AI agent's tool calls. Operations are named from the fleet's side: it receives what a caller sends.
    docs/wire-format.md explains each field, and docs/other-languages.md has the rules that a caller must follow.
defaultContentType: application/json

servers:
  kafka:
    host: "{bootstrap}"
    protocol: kafka
    variables:
      bootstrap:
        description: The value of TOOLFLEET_KAFKA.
        default: 127.0.0.1:9092

channels:
  calls:
    address: "{namespace}.calls"
    description: |
      Requests. Whoever can write here is trusted to name the tenant. Any key and partition is served. A tenant with
      topics of its own uses `{namespace}.calls.<tenant>` and `{namespace}.replies.<tenant>` instead.
    parameters: &namespace
      namespace:
        $ref: "#/components/parameters/namespace"
    messages:
      request:
        $ref: "#/components/messages/request"
    bindings: &forAWeek
      kafka:
        partitions: 12
        topicConfiguration: {cleanup.policy: [delete], retention.ms: 604800000, max.message.bytes: 1048588}
        bindingVersion: 0.5.0
  replies:
    address: "{namespace}.replies"
    description: |
      Replies, duplicated and in any order, in the request's `reply_partition` or else the tenant's partition.
      Large ones are compressed, by default with zstd. A request's `reply_to` may name a topic `{namespace}.replies.<name>` instead.
    parameters: *namespace
    messages:
      reply:
        $ref: "#/components/messages/reply"
    bindings: *forAWeek
  control:
    address: "{namespace}.control"
    description: Cancellations, which every worker reads.
    parameters: *namespace
    messages:
      cancel:
        $ref: "#/components/messages/cancel"
    bindings:
      kafka:
        partitions: 1
        topicConfiguration: {cleanup.policy: [delete], retention.ms: 604800000, max.message.bytes: 1048588}
        bindingVersion: 0.5.0
  audit:
    address: "{namespace}.audit"
    description: The audit trail. Entries can be duplicated.
    parameters: *namespace
    messages:
      auditEntry:
        $ref: "#/components/messages/auditEntry"
    bindings:
      kafka:
        partitions: 12
        topicConfiguration: {cleanup.policy: [delete], retention.ms: 2592000000, max.message.bytes: 1048588}
        bindingVersion: 0.5.0
  dead:
    address: "{namespace}.dead"
    description: Records that need an operator.
    parameters: *namespace
    messages:
      deadLetter:
        $ref: "#/components/messages/deadLetter"
    bindings:
      kafka:
        partitions: 1
        topicConfiguration: {cleanup.policy: [delete], retention.ms: 2592000000, max.message.bytes: 4194352}
        bindingVersion: 0.5.0

operations:
  runCall:
    action: receive
    summary: Run a tool and answer. Match replies on `tenant`, `id` and `request_id` together.
    channel:
      $ref: "#/channels/calls"
    reply:
      channel:
        $ref: "#/channels/replies"
    bindings:
      kafka:
        groupId: {type: string, pattern: '\.workers$', description: "The namespace, then `.workers`."}
        bindingVersion: 0.5.0
  cancelCall:
    action: receive
    summary: Cancel a call. The reply to its request tells how it ended.
    channel:
      $ref: "#/channels/control"
  writeAuditEntry:
    action: send
    summary: Record a call with effects before it starts, each final reply, and what operators do.
    channel:
      $ref: "#/channels/audit"
  writeDeadLetter:
    action: send
    summary: Keep a record that was invalid, failed for good, or has an unknown outcome.
    channel:
      $ref: "#/channels/dead"

components:
  parameters:
    namespace:
      description: The value of TOOLFLEET_NAMESPACE.
      default: toolfleet

  schemas:
    # An item of `content.tools` in a reply from the built-in tool toolfleet_tools.
    toolDescriptor:
      $ref: schemas/descriptor.json
    # The `content` of a reply from the built-in tool toolfleet_status.
    callStatus:
      $ref: schemas/status.json
    # The `context` of a request for the built-in tool toolfleet_complete.
    completion:
      $ref: schemas/completion.json
    traceHeaders:
      type: object
      description: W3C Trace Context, copied from a request to its replies.
      properties:
        traceparent: {type: string, maxLength: 512}
        tracestate: {type: string, maxLength: 512}

  messageBindings:
    keyedByTenant:
      kafka:
        key:
          type: string
          description: The tenant in UTF-8. Its partition is `(murmur2(key) & 0x7fffffff) % partitions`.
        bindingVersion: 0.5.0

  messages:
    request:
      summary: One send of a call.
      headers:
        $ref: "#/components/schemas/traceHeaders"
      payload:
        $ref: schemas/request.json
      correlationId: &requestId
        description: Equals `id` when a request has none. It identifies a request only with `tenant` and `id`.
        location: $message.payload#/request_id
      bindings:
        $ref: "#/components/messageBindings/keyedByTenant"
      examples:
        - payload: {v: 1, id: s42/3/0, tenant: acme, tool: send_email, arguments: {to: a@example.com}, allow_writes: true}
        - payload: {id: s42/3/2, tenant: acme, tool: export, keep: true, progress: true, priority: low}
        - payload: {id: 9f2c41d7, tenant: acme, tool: toolfleet_status, arguments: {id: s42/3/2}}
        - payload: {id: 5be07a13, tenant: acme, tool: toolfleet_complete, context: {token: TOKEN, result: {url: dawn.png}}}
    reply:
      summary: An answer to one request, final or not.
      headers:
        $ref: "#/components/schemas/traceHeaders"
      payload:
        $ref: schemas/reply.json
      correlationId: *requestId
      bindings:
        $ref: "#/components/messageBindings/keyedByTenant"
      examples:
        - payload: {id: s42/3/0, request_id: s42/3/0, tenant: acme, final: true, ok: true, content: {sent: true}}
        - payload: {id: s42/3/1, request_id: s42/3/1, tenant: acme, final: false, ok: false, error: pending_approval}
        - payload: {id: s42/3/3, request_id: s42/3/3, tenant: acme, final: false, ok: false, error: in_progress, waiting: true}
        - payload:
            {id: s42/3/2, request_id: s42/3/2, tenant: acme, final: false, ok: false, error: in_progress,
             progress: {attempt: 1, seq: 7, done: 40, total: 100, message: copying, output: "page 40\n"}}
    cancel:
      summary: Cancels the requests of one call that were sent before it.
      payload:
        $ref: schemas/cancel.json
      examples:
        - payload: {v: 1, type: cancel, tenant: acme, id: s42/3/0}
    auditEntry:
      summary: What was proposed, or how it ended.
      payload:
        $ref: schemas/audit-entry.json
      bindings:
        $ref: "#/components/messageBindings/keyedByTenant"
    deadLetter:
      summary: The original key, value and headers, followed by these headers. The value may be any bytes.
      contentType: application/octet-stream
      payload: {type: string, format: binary}
      headers:
        type: object
        required: [toolfleet-version, toolfleet-reason, toolfleet-detail, toolfleet-source, toolfleet-sent, toolfleet-time]
        properties:
          toolfleet-version: {type: string, const: "1", description: Headers before its last occurrence are the original's.}
          toolfleet-reason:
            type: string
            enum: [invalid_request, retries_exhausted, exception, worker_killer, outcome_unknown, undeliverable]
          toolfleet-detail: {type: string, description: The cause.}
          toolfleet-source: {type: string, description: The original's `topic/partition/offset`.}
          toolfleet-sent: {type: string, description: The original's timestamp in milliseconds.}
          toolfleet-time: {type: string, format: date-time}
          toolfleet-tenant: {type: string}
          toolfleet-id: {type: string}
          toolfleet-tool: {type: string}
          toolfleet-effect: {type: string, enum: [read, write, external, irreversible]}
          toolfleet-idempotent: {type: string, enum: ["true", "false"]}
          toolfleet-exception: {type: string, description: The type and place of the tool's unexpected exception.}
          toolfleet-exception-message: {type: string, description: "Its message, without the call's secrets."}
          toolfleet-secret: {type: string, description: The record may hold secrets. Show none of it.}
          toolfleet-truncated: {type: string, description: The size of a value that was too large to keep whole.}
