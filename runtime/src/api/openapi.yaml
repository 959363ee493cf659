openapi: 3.1.0
info:
  title: iop
  description: >-
    Runs coding-agent CLIs where their owner is logged in, and makes them one dependable service.
    The server counts every `maxLength` but an alias's and a token's name's in bytes of UTF-8. A body has at most 16 MiB, all that is meant for a
    model 8 MiB together, and JSON of the caller's own 100 levels. A query parameter with no value counts as absent.
  version: set when served
security: [{bearer: []}, {apiKey: []}]

paths:
  /v1/runs:
    post:
      operationId: submitRun
      summary: Submit a run, which is stored before this answers
      description: "With `Accept: text/event-stream` the reply is the run's events."
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/LastEventId"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewRun"}}}
      responses:
        "200":
          description: The events, or the earlier run that the idempotency key names
          headers: &run-header {x-iop-run: {description: The run's id, schema: {type: string}}}
          content:
            application/json: &run {schema: {$ref: "#/components/schemas/Run"}}
            text/event-stream: &events
              schema:
                type: object
                properties: {data: {type: string, contentMediaType: application/json, contentSchema: {$ref: "#/components/schemas/Event"}}}
        "201": {description: The new run, headers: *run-header, content: {application/json: *run}}
        default: &error {$ref: "#/components/responses/Error"}
    get:
      operationId: listRuns
      summary: List runs, newest first
      description: A page may be shorter than `limit`. Only an empty one is the last.
      parameters:
        - {name: limit, in: query, description: At most 1000 are given, schema: {type: integer, minimum: 0, maximum: 18446744073709551615, default: 50}}
        - {name: before, in: query, description: The id of the last run of the page before, schema: {type: string}}
        - name: brief
          in: query
          description: For a table. Runs come with no `text`, `metadata` or long options, and the first KiB of `prompt`
          schema: {type: boolean, default: false}
        - {name: state, in: query, schema: {enum: [queued, running, complete, failed, cancelled]}}
        - {name: node, in: query, schema: &filter {type: string, maxLength: 4096}}
        - {name: target, in: query, description: The one asked for or the one that served, schema: *filter}
        - {name: folder, in: query, description: The run's `cwd` is this or inside it, schema: *filter}
        - {name: since, in: query, description: Made then or later, schema: &moment {anyOf: [{type: string, format: date-time}, const: ""]}}
        - {name: until, in: query, description: Made before then, schema: *moment}
        - {name: words, in: query, description: Each is in the prompt or the answer, schema: *filter}
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                required: [runs]
                properties: {runs: {type: array, items: {$ref: "#/components/schemas/Run"}}}
        default: *error
  /v1/runs/{id}:
    get:
      operationId: getRun
      summary: Read a run
      parameters:
        - &id {name: id, in: path, required: true, description: "The run's id, or its `short_id`", schema: {type: string}}
        - {name: wait, in: query, description: Seconds to wait for the run's ending, schema: {type: number, minimum: 0, maximum: 1.0e+19}}
      responses:
        "200": {description: The run, content: {application/json: *run}}
        default: *error
  /v1/runs/{id}/events:
    get:
      operationId: getEvents
      summary: Follow a run's events
      description: Server-sent events, whose `id` is `seq` and whose `event` is `type`. The stream closes after the ending.
      parameters:
        - *id
        - $ref: "#/components/parameters/LastEventId"
        - &after {name: after, in: query, description: In place of Last-Event-ID, schema: {$ref: "#/components/schemas/Count"}}
      responses:
        "200": {description: The events, content: {text/event-stream: *events}}
        "204": {description: The cursor is at or past the run's ending}
        default: *error
  /v1/runs/{id}/cancel:
    post:
      operationId: cancelRun
      summary: Cancel a run, which ends once its node has stopped it
      parameters: [*id]
      responses:
        "200": {description: The run, content: {application/json: *run}}
        default: *error
  /v1/runs/{id}/approvals/{approval}:
    post:
      operationId: answerApproval
      summary: Answer an approval; a later answer gets 409
      parameters:
        - *id
        - {name: approval, in: path, required: true, description: The `id` of an approval event, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [allow], additionalProperties: false, properties: {allow: {type: boolean}}}
      responses:
        "200":
          description: The answer that was stored
          content:
            application/json:
              schema: {type: object, required: [id, allowed], properties: {id: {type: string}, allowed: {type: boolean}}}
        default: *error
  /v1/conversations:
    get:
      operationId: listConversations
      summary: List conversations, the last used first
      parameters:
        - {name: name, in: query, description: Only this one, schema: {type: string}}
        - {name: limit, in: query, description: At most 1000 are given, schema: {type: integer, minimum: 0, maximum: 18446744073709551615, default: 50}}
        - {name: before, in: query, description: The `last_run` of the last of the page before, schema: {type: string}}
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                required: [conversations]
                properties: {conversations: {type: array, items: {$ref: "#/components/schemas/Conversation"}}}
        default: *error
  /v1/tasks:
    post:
      operationId: submitTask
      summary: Start a task, whose base's packs have been uploaded
      parameters: [&key {$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewTask"}}}
      responses:
        "200":
          description: The earlier task that the idempotency key names
          content: &task {application/json: {schema: {$ref: "#/components/schemas/Task"}}}
        "201": {description: The new task, content: *task}
        default: *error
    get:
      operationId: listTasks
      summary: List tasks, newest first
      description: They come with the first KiB of `prompt` and `text`, and no messages, packs, files or check output.
      parameters:
        - {name: all, in: query, description: Also those that were applied or dropped, schema: {type: boolean, default: false}}
        - {name: limit, in: query, description: At most 1000 are given, schema: {type: integer, minimum: 0, maximum: 18446744073709551615, default: 100}}
        - {name: before, in: query, description: The id of the last task of the page before, schema: &task-number {type: integer, minimum: 0, maximum: 4294967295}}
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                required: [tasks]
                properties: {tasks: {type: array, items: {$ref: "#/components/schemas/Task"}}}
        default: *error
  /v1/tasks/{id}:
    get:
      operationId: getTask
      summary: Read a task
      parameters:
        - &task-id {name: id, in: path, required: true, schema: *task-number}
        - {name: wait, in: query, description: Seconds to wait until it has no open run, schema: {type: number, minimum: 0, maximum: 1.0e+19}}
      responses: &the-task
        "200": {description: The task, content: *task}
        default: *error
  /v1/tasks/{id}/diff:
    get:
      operationId: getDiff
      summary: Read a task's change, as a patch that `git apply` takes
      parameters: [*task-id]
      responses:
        "200": {description: "The patch, which is empty if there is no change", content: {text/x-diff: {}}}
        default: *error
  /v1/tasks/{id}/reply:
    post:
      operationId: replyToTask
      summary: Go on with a task, now or after its open run
      parameters: [*task-id, *key]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/TaskReply"}}}
      responses: *the-task
  /v1/tasks/{id}/retry:
    post:
      operationId: retryTask
      summary: Go on with a task that failed, or was cancelled or dropped, from its last checkpoint
      parameters: [*task-id, *key]
      responses: *the-task
  /v1/tasks/{id}/cancel:
    post:
      operationId: cancelTask
      summary: Cancel a task, which ends once its node has stopped it
      parameters: [*task-id]
      responses: *the-task
  /v1/tasks/{id}/drop:
    post:
      operationId: dropTask
      summary: Set a task aside; an open one gets 409
      parameters: [*task-id]
      responses: *the-task
  /v1/tasks/{id}/applied:
    post:
      operationId: markTaskApplied
      summary: Say that a task's change has been applied, which makes it the base of any reply
      parameters: [*task-id]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [commit], additionalProperties: false, properties: {commit: &commit {$ref: "#/components/schemas/Commit"}}}
      responses: *the-task
  /v1/artifacts/{digest}:
    put:
      operationId: sealArtifact
      summary: Check an artifact's pieces against its digest, and keep it
      description: 404 if a piece is missing, so a call before the upload tells whether one is needed.
      parameters:
        - &digest {name: digest, in: path, required: true, description: "Its SHA-256, in hex", schema: &sha {type: string, pattern: "^[0-9a-f]{64}$"}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [bytes], additionalProperties: false, properties: {bytes: {type: integer, minimum: 0, maximum: 4294967296}}}
      responses:
        "204": {description: The edge has it}
        default: *error
  /v1/artifacts/{digest}/pieces/{number}:
    put:
      operationId: putPiece
      summary: Upload 1 MiB of an artifact, or the rest of it
      parameters: [*digest, &number {name: number, in: path, required: true, schema: {type: integer, minimum: 0, maximum: 4095}}]
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {type: string, format: binary, minLength: 1, maxLength: 1048576}}}
      responses:
        "204": {description: It is stored}
        default: *error
    get:
      operationId: getPiece
      summary: Read a piece of an artifact
      parameters: [*digest, *number]
      responses:
        "200": {description: The piece, content: {application/octet-stream: {}}}
        default: *error
  /v1/repositories/{id}/packs:
    get:
      operationId: getPacks
      summary: Read the chain of packs of a repository's newest task, so as to upload only what is new
      parameters: [{name: id, in: path, required: true, schema: &repository {type: string, pattern: "^[0-9a-f]{32}$"}}]
      responses:
        "200":
          description: The chain, which is empty for an unknown repository
          content:
            application/json:
              schema:
                type: object
                required: [packs]
                properties: {packs: {type: array, items: {$ref: "#/components/schemas/Pack"}}}
        default: *error
  /v1/events:
    get:
      operationId: getChanges
      summary: Follow the changes on the whole edge
      description: >-
        Server-sent events, whose `id` is `seq` and whose `event` is `type`. With no cursor the stream begins
        now, and with 0 at the oldest change that is kept. A cursor whose place is no longer kept gets 410.
      parameters: [$ref: "#/components/parameters/LastEventId", *after]
      responses:
        "200":
          description: The changes
          content:
            text/event-stream:
              schema:
                type: object
                properties: {data: {type: string, contentMediaType: application/json, contentSchema: {$ref: "#/components/schemas/Change"}}}
        default: *error
  /v1/nodes:
    get:
      operationId: listNodes
      summary: List the nodes and their targets
      responses:
        "200":
          description: The fleet
          content:
            application/json:
              schema:
                type: object
                required: [nodes, version, certificate]
                properties:
                  nodes: {type: array, items: {$ref: "#/components/schemas/Node"}}
                  version: {type: string, description: The edge's build}
                  certificate: {type: string, description: "The SHA-256 of the edge's certificate, in hex"}
        default: *error
    post:
      operationId: addNode
      summary: Add a node
      requestBody:
        required: true
        content:
          application/json: &alias
            schema:
              type: object
              required: [alias]
              additionalProperties: false
              properties: {alias: &name {type: string, maxLength: 64, pattern: '^[\p{L}\p{N}][\p{L}\p{N}._-]*$'}}
      responses:
        "201":
          description: The join string holds the node's token, and is shown only now
          content:
            application/json:
              schema: {type: object, required: [alias, join], properties: {alias: {type: string}, join: {type: string}}}
        default: *error
  /v1/nodes/{alias}:
    delete:
      operationId: removeNode
      summary: Revoke a node's token and disconnect it
      parameters: [{name: alias, in: path, required: true, schema: {type: string}}]
      responses:
        "200": {description: The node is gone, content: {application/json: *alias}}
        default: *error
  /v1/tokens:
    get:
      operationId: listTokens
      summary: List the tokens that were added, oldest first
      responses:
        "200":
          description: The tokens, without their secrets
          content:
            application/json:
              schema: {type: object, required: [tokens], properties: {tokens: {type: array, items: {$ref: "#/components/schemas/Token"}}}}
        default: *error
    post:
      operationId: addToken
      summary: Add a token
      description: There may be 1000.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              additionalProperties: false
              properties: {name: *name, scope: &scope {enum: [full, chat, read], default: full}}
      responses:
        "201":
          description: The token is shown only now
          content:
            application/json:
              schema: {type: object, required: [name, scope, token], properties: {name: *name, scope: *scope, token: {type: string}}}
        default: *error
  /v1/tokens/{name}:
    delete:
      operationId: removeToken
      summary: Remove a token, and break off its streams
      parameters: [{name: name, in: path, required: true, schema: {type: string}}]
      responses:
        "200": {description: The token is gone, content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
        default: *error
  /v1/codes:
    post:
      operationId: addCode
      summary: Make a code that signs one browser in to the dashboard, at `/#code=CODE`
      responses:
        "201":
          description: The code, which works once
          content:
            application/json:
              schema:
                type: object
                required: [code, expires_in_sec, public_url]
                properties: {code: {type: string}, expires_in_sec: {type: integer}, public_url: {type: [string, "null"]}}
        default: *error
  /v1/receivers:
    get:
      operationId: listReceivers
      summary: How each receiver of notices has fared since the edge started
      responses: &receivers
        "200":
          description: The receivers
          content:
            application/json:
              schema: {type: object, required: [receivers], properties: {receivers: {type: array, items: {$ref: "#/components/schemas/Receiver"}}}}
        default: *error
  /v1/receivers/test:
    post:
      operationId: testReceivers
      summary: Send each receiver a notice, and say how it went
      responses: *receivers
  /v1/usage:
    get:
      operationId: getUsage
      summary: What is left of each account's quota
      parameters:
        - {name: target, in: query, schema: {type: string}}
        - {name: node, in: query, schema: {type: string}}
        - {name: refresh, in: query, description: Probe even where the reading is recent, schema: {type: boolean}}
      responses:
        "200":
          description: One entry for each account
          content:
            application/json:
              schema:
                type: object
                required: [usage]
                properties: {usage: {type: array, items: {$ref: "#/components/schemas/Account"}}}
        default: *error
  /v1/models:
    get:
      operationId: listModels
      summary: The targets, as a vendor lists its models
      parameters:
        - &vendor {name: anthropic-version, in: header, description: "Present: Anthropic's shape. Absent: OpenAI's", schema: {type: string}}
      responses:
        "200":
          description: All targets, on one page
          content:
            application/json:
              schema: {type: object, required: [data], properties: {data: {type: array, items: {$ref: "#/components/schemas/Model"}}}}
        default: &vendor-error {$ref: "#/components/responses/VendorError"}
  /v1/models/{model}:
    get:
      operationId: getModel
      summary: One target, as a vendor shows a model
      parameters: [{name: model, in: path, required: true, schema: {type: string}}, *vendor]
      responses:
        "200": {description: The target, content: {application/json: {schema: {$ref: "#/components/schemas/Model"}}}}
        default: *vendor-error
  /v1/chat/completions:
    post:
      operationId: createChatCompletion
      summary: A run, asked and answered as OpenAI's chat completions are
      parameters: [$ref: "#/components/parameters/IdempotencyKey"]
      requestBody: &vendor-request
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/VendorRequest"}}}
      responses: &vendor-responses
        "200":
          description: The reply in the vendor's shape, or with `stream` its events
          headers: *run-header
          content: {application/json: {schema: {type: object}}, text/event-stream: {schema: {type: object}}}
        default: *vendor-error
  /v1/messages:
    post:
      operationId: createMessage
      summary: A run, asked and answered as Anthropic's messages are
      parameters: [$ref: "#/components/parameters/IdempotencyKey"]
      requestBody: *vendor-request
      responses: *vendor-responses
  /v1/messages/count_tokens:
    post:
      operationId: countMessageTokens
      summary: An estimate of a message request's tokens
      requestBody: *vendor-request
      responses: &count
        "200":
          description: The estimate
          content: {application/json: {schema: {type: object, required: [input_tokens], properties: {input_tokens: {type: integer}}}}}
        default: *vendor-error
  /v1/responses:
    post:
      operationId: createResponse
      summary: A run, asked and answered as OpenAI's responses are
      parameters: [$ref: "#/components/parameters/IdempotencyKey"]
      requestBody: &response-request
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ResponseRequest"}}}
      responses: *vendor-responses
  /v1/responses/{id}:
    get:
      operationId: getResponse
      summary: Read a response again
      parameters: [{name: id, in: path, required: true, schema: {type: string}}]
      responses:
        "200": {description: The response in the vendor's shape, content: {application/json: {schema: {type: object}}}}
        default: *vendor-error
  /v1/responses/input_tokens:
    post:
      operationId: countResponseTokens
      summary: An estimate of a response request's tokens
      requestBody: *response-request
      responses: *count
  /healthz:
    get:
      operationId: getHealth
      summary: Whether the edge can use its store, as a leader or a standby
      security: []
      responses: &health
        "200":
          description: It can
          content: {application/json: {schema: {type: object, required: [status], properties: {status: {const: ok}}}}}
        default: *error
  /readyz:
    get:
      operationId: getReadiness
      summary: Whether the edge can take runs, which a standby cannot
      security: []
      responses: *health
  /metrics:
    get:
      operationId: getMetrics
      summary: Metrics for Prometheus
      responses:
        "200": {description: The text format, content: {text/plain: {schema: {type: string}}}}
        default: *error
  /openapi.json:
    get:
      operationId: getOpenApi
      summary: This document
      responses:
        "200": {description: OpenAPI 3.1, content: {application/json: {schema: {type: object}}}}
        default: *error

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    apiKey: {type: apiKey, in: header, name: x-api-key}
  parameters:
    IdempotencyKey:
      {name: Idempotency-Key, in: header, description: The same key and request give the same run, schema: {type: string, minLength: 1, maxLength: 256}}
    LastEventId:
      {name: Last-Event-ID, in: header, description: The `seq` of the last event seen, schema: {$ref: "#/components/schemas/Count"}}
  responses:
    Error:
      description: A refusal
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [kind, message]
                properties:
                  kind: {enum: [invalid, unsupported, unauthorized, forbidden, not_found, conflict, gone, too_large, unavailable, outcome_unknown]}
                  message: {type: string}
    VendorError:
      description: A refusal or the run's failure, in the vendor's shape with iop's `kind` added
      headers:
        Retry-After: {description: Seconds until there is quota again, schema: {type: integer}}
        x-should-retry: {description: Whether the same request may help and repeats no work, schema: {type: boolean}}
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [type, message, kind]
                properties: {type: {type: string}, message: {type: string}, kind: {type: string}}
  schemas:
    Count: {type: integer, minimum: 0, maximum: 18446744073709551615}
    Commit: {type: string, pattern: "^([0-9a-f]{40}|[0-9a-f]{64})$"}
    Command: {type: string, maxLength: 65536, pattern: &command-text "^[^\\x00]*[^\\x00\\s][^\\x00]*$"}
    Word: {type: [string, "null"], maxLength: 256, pattern: "^[^-\\s\\x00-\\x1f\\x7f-\\x9f][^\\s\\x00-\\x1f\\x7f-\\x9f]*$"}
    NewRun:
      type: object
      required: [target, prompt]
      additionalProperties: false
      properties:
        target: {type: string, description: "`adapter/model`, or the model alone where that is unambiguous"}
        prompt: {type: string, pattern: '\S', description: At most 8 MiB}
        node: {type: [string, "null"], description: Run only on this node}
        agentic: {type: [boolean, "null"], default: true, description: "False is a chat turn: no tools, files or project context"}
        system: {type: [string, "null"], maxLength: 8388608}
        conversation: {type: [string, "null"], minLength: 1, maxLength: 256, description: Runs with the same name share their history}
        cwd: {type: [string, "null"], description: A folder inside the node's workspace}
        timeout_sec: {type: [integer, "null"], minimum: 1, maximum: 604800, default: 1800}
        metadata: {description: "Any JSON of up to 64 KiB, kept with the run"}
        allow:
          type: [array, "null"]
          maxItems: 256
          items: &command {$ref: "#/components/schemas/Command"}
          description: "Commands that the agent may run, with any further arguments, and chained to nothing. 64 KiB in all"
        approvals: {enum: [edits, ask, allow, null], description: In place of the profile's}
        fallbacks: {type: [array, "null"], maxItems: 16, items: {type: string}, description: Further targets in order of preference}
        wait_sec: {type: [integer, "null"], minimum: 0, maximum: 604800, description: "How long it may be queued; by default `timeout_sec`"}
        model: {$ref: "#/components/schemas/Word", description: In place of the profile's. Not with `fallbacks`}
        effort: {$ref: "#/components/schemas/Word", description: "How hard the model thinks, in its agent's own word"}
        attachments: {type: [array, "null"], maxItems: 32, items: {$ref: "#/components/schemas/Attachment"}}
        depth: {type: [integer, "null"], minimum: 0, maximum: 2, description: How many of iop's own agents wait for it}
    Attachment:
      oneOf:
        - type: object
          required: [type, name, text]
          additionalProperties: false
          properties: {type: {const: text}, name: {type: string}, text: {type: string}}
        - type: object
          required: [type, name, url]
          additionalProperties: false
          properties:
            type: {const: image}
            name: {type: string}
            url: {type: string, pattern: "^data:image/[^;]*;base64,([A-Za-z0-9+/]{4})*([A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?$"}
    Conversation:
      type: object
      required: [name, target, agentic, cwd, node, served_by, session, turns, last_run, last_run_at]
      properties:
        name: {type: string}
        target: {type: string}
        agentic: {type: boolean}
        cwd: {type: [string, "null"]}
        node: {type: [string, "null"]}
        served_by: {type: [string, "null"]}
        session: {type: [string, "null"], description: The agent's own id of it}
        turns: {type: integer}
        last_run: {type: string}
        last_run_at: {type: string, format: date-time}
    Run:
      type: object
      required: [id, state, target, node, agentic, conversation, prompt, text, finish, error, usage, metadata, created_at, started_at, ended_at]
      properties:
        id: {type: string}
        state: {enum: [queued, running, complete, failed, cancelled]}
        target: {type: string}
        node: {type: [string, "null"]}
        served_by: {type: string, description: The target of its latest attempt}
        agentic: {type: boolean}
        conversation: {type: [string, "null"]}
        task: {type: integer, description: The task that it works on}
        prompt: {type: string}
        text: {type: string, description: "The final answer, or the text so far"}
        finish: {enum: [stop, length, tool_calls, null]}
        error: {oneOf: [$ref: "#/components/schemas/Failure", type: "null"]}
        usage: {oneOf: [$ref: "#/components/schemas/Tokens", type: "null"]}
        metadata: {}
        created_at: &time {type: string, format: date-time}
        started_at: &optional-time {type: [string, "null"], format: date-time}
        ended_at: *optional-time
        waiting_for: {type: string, description: What holds it up}
        short_id: {type: string, description: Every route takes it in place of `id`}
        last_seq: {type: integer, description: While it is open the number of its latest event}
        denials: {type: array, items: {$ref: "#/components/schemas/Denial"}}
        options: {type: object, description: The other fields of its NewRun}
    Failure:
      type: object
      required: [kind, message]
      properties:
        kind: &kind
          enum: [invalid, unsupported, quota, rate_limited, auth, agent, crashed, interrupted, cancelled, overloaded, unavailable, timeout, setup, check]
        message: {type: string}
        resets_at: *time
        code: &code {enum: [context_overflow, not_started]}
    Denial:
      type: object
      required: [tool, command, count]
      properties:
        tool: {type: string}
        command: {type: [string, "null"], description: "The shell command, if it was one"}
        count: {type: integer}
    Tokens:
      type: object
      required: [input_tokens, output_tokens, estimated]
      properties:
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        estimated: {type: boolean, description: "The CLI gave no counts, so these are counts of words"}
    Event:
      type: object
      required: [run, seq, type, at]
      properties:
        run: {type: string}
        seq: {type: integer, minimum: 1}
        type: {type: string}
        at: *time
      oneOf:
        - properties: {type: {enum: [start, reset]}}
        - required: [text]
          properties: {type: {enum: [delta, thinking]}, text: {type: string}}
        - required: [id, name, input]
          properties:
            type: {const: tool_call}
            id: {type: string}
            name: {type: string}
            input: {}
            caller: {type: boolean, description: One of the caller's own functions}
            provider_state: {type: string, description: What a model API wants back with this call}
        - required: [id, output, failed]
          properties: {type: {const: tool_result}, id: {type: string}, output: {type: string}, failed: {type: boolean}}
        - required: [id, tool, input]
          properties: {type: {const: approval}, id: {type: string}, tool: {type: string}, input: {}}
        - required: [id, allowed]
          properties: {type: {const: approval_result}, id: {type: string}, allowed: {type: boolean}}
        - required: [message]
          properties: {type: {const: notice}, message: {type: string}, denial: {$ref: "#/components/schemas/Denial"}}
        - required: [phase]
          properties: {type: {const: phase}, phase: {enum: [fetch, checkout, setup, agent, check]}}
        - $ref: "#/components/schemas/DiffStat"
          required: [commit]
          properties: {type: {const: checkpoint}, commit: {type: string}}
        - $ref: "#/components/schemas/Check"
          properties: {type: {const: check}}
        - required: [text, finish, usage]
          properties:
            type: {const: complete}
            text: {type: string}
            finish: {enum: [stop, length, tool_calls]}
            usage: {$ref: "#/components/schemas/Tokens"}
            stop_sequence: {type: string, description: The one that ended the answer}
        - required: [kind, message]
          properties: {type: {const: error}, kind: *kind, message: {type: string}, resets_at: *time, code: *code, usage: {$ref: "#/components/schemas/Tokens"}}
    Change:
      type: object
      required: [seq, at, type]
      properties:
        seq: {type: integer, minimum: 1}
        at: *time
        type: {type: string}
      oneOf:
        - required: [run, state, node]
          properties:
            type: {const: run}
            run: {type: string}
            state: {enum: [queued, running, complete, failed, cancelled]}
            node: {type: [string, "null"]}
        - required: [task, state]
          properties: {type: {const: task}, task: {type: integer}, state: {$ref: "#/components/schemas/TaskState"}}
        - required: [run, id, state]
          properties: {type: {const: approval}, run: {type: string}, id: {type: string}, state: {enum: [open, allowed, denied]}}
        - required: [node, state]
          properties: {type: {const: node}, node: {type: string}, state: {enum: [added, online, offline, lost, removed]}}
        - required: [run, task, until]
          properties: {type: {const: wait}, run: {type: string}, task: {type: [integer, "null"]}, until: *optional-time}
        - required: [node, target, windows, spent_until]
          properties:
            type: {const: quota}
            node: {type: string}
            target: {type: string}
            windows: {type: array, items: {$ref: "#/components/schemas/Window"}}
            spent_until: *optional-time
    Token:
      type: object
      required: [name, scope, created_at]
      properties: {name: *name, scope: *scope, created_at: *time}
    Receiver:
      type: object
      required: [name, error, failing_since, delivered, failures]
      properties:
        name: {type: string}
        error: {type: [string, "null"], description: Why the latest try failed}
        failing_since: *optional-time
        delivered: {type: integer}
        failures: {type: integer}
    NewTask:
      type: object
      required: [prompt, repository, base, targets]
      additionalProperties: false
      properties:
        prompt: {type: string, pattern: '\S', description: At most 256 KiB}
        repository: *repository
        repository_name: {type: string, maxLength: 4096, pattern: "^[^\\x00]*$"}
        base: &base {$ref: "#/components/schemas/Base"}
        targets: {type: array, items: {type: string}, minItems: 1, maxItems: 16, description: In order of preference}
        settings: &settings {$ref: "#/components/schemas/TaskSettings"}
    TaskSettings:
      type: object
      additionalProperties: false
      properties:
        folder:
          type: string
          description: Where in the repository the agent starts, with no `.` or `..`
          maxLength: 4096
          pattern: '^(?!/|\.(/|$))(?!(.*/)?\.\.(/|$))[^\x00]*$'
        setup: &script {type: [string, "null"], maxLength: 4096, pattern: *command-text}
        check: *script
        rounds: {type: integer, minimum: 1, maximum: 20, default: 3}
        allow: {type: array, maxItems: 256, items: *command}
        approvals: {enum: [edits, ask, allow, null]}
        node: &optional-text {type: [string, "null"]}
        timeout_sec: {type: [integer, "null"], minimum: 1, maximum: 604800, default: 1800, description: For each run}
        wait_sec: {type: integer, minimum: 0, maximum: 4294967295, default: 86400, description: For all its runs together}
        fresh: {type: boolean, default: false}
        model: {$ref: "#/components/schemas/Word"}
        effort: {$ref: "#/components/schemas/Word"}
        depth: {type: integer, minimum: 0, maximum: 2}
        group: {type: [string, "null"], maxLength: 4096, pattern: '^[^\x00]*$', description: Tasks that share it are shown side by side}
        attached:
          type: [object, "null"]
          description: Its artifact is a JSON list of Attachment
          required: [artifact, has_images]
          additionalProperties: false
          properties:
            artifact: {allOf: [$ref: "#/components/schemas/Artifact", properties: {bytes: {maximum: 16777216}}]}
            has_images: {type: boolean}
    TaskReply:
      type: object
      additionalProperties: false
      properties:
        prompt: {type: string, maxLength: 262144, description: It may be left out with a `rebase`}
        targets: {type: array, items: {type: string}, maxItems: 16}
        rebase:
          type: [object, "null"]
          description: The change, which the client has moved onto another base, and uploaded
          required: [base, conflicts]
          additionalProperties: false
          properties:
            from: {anyOf: [*commit, type: "null"], description: The checkpoint that was moved}
            base: *base
            change: &optional-checkpoint {oneOf: [$ref: "#/components/schemas/Checkpoint", type: "null"]}
            conflicts: &texts {type: array, items: {type: string}}
    TaskState: {enum: [queued, running, ready, unchanged, failed, cancelled, applied, dropped]}
    Task:
      type: object
      required: [id, state, prompt, repository, base, targets, runs, text, change, check, error, waiting_for, denials, usage, created_at, ended_at]
      properties:
        id: {type: integer}
        state: {$ref: "#/components/schemas/TaskState"}
        prompt: {type: string}
        repository: {type: string}
        repository_name: {type: string}
        base: {type: object, description: "A Base, which in a list of tasks has no packs"}
        targets: *texts
        settings: *settings
        runs: *texts
        round: {type: integer, description: The runs since the owner last spoke}
        setbacks: {type: integer, description: Those of them that were cut short}
        waited_sec: {type: integer, description: How long they have waited}
        node: *optional-text
        served_by: *optional-text
        text: {type: string, description: What the agent said last}
        messages: &messages
          type: array
          items:
            type: object
            required: [role, text]
            properties: {role: {enum: [user, assistant]}, text: {type: string}, key: {type: string}}
        replies: *messages
        change: *optional-checkpoint
        check: {oneOf: [$ref: "#/components/schemas/Check", type: "null"]}
        conflicts: *texts
        applied: {type: [string, "null"], description: The checkpoint that was applied last}
        late:
          type: array
          description: Checkpoints of runs that the edge had given up
          items:
            type: object
            required: [run, node, checkpoint]
            properties: {run: {type: string}, node: {type: string}, checkpoint: {$ref: "#/components/schemas/Checkpoint"}}
        error: {oneOf: [$ref: "#/components/schemas/Failure", type: "null"]}
        waiting_for: *optional-text
        denials: {type: array, items: {$ref: "#/components/schemas/Denial"}}
        usage: {$ref: "#/components/schemas/Tokens"}
        created_at: *time
        ended_at: *optional-time
    Base:
      type: object
      required: [commit, packs]
      properties:
        commit: *commit
        head: {anyOf: [*commit, type: "null"], description: The owner's own commit under it}
        branch: {type: [string, "null"], maxLength: 4096, pattern: "^[^\\x00]*$"}
        included: {anyOf: [*commit, type: "null"], description: A commit of the files that `.worktreeinclude` names}
        packs: {type: array, minItems: 1, maxItems: 256, items: {$ref: "#/components/schemas/Pack"}}
    Pack:
      type: object
      required: [artifact, tips]
      properties: {artifact: &artifact {$ref: "#/components/schemas/Artifact"}, tips: &commits {type: array, items: *commit}, shallow: *commits}
    Artifact:
      type: object
      required: [digest, bytes]
      properties: {digest: *sha, bytes: &count-of {$ref: "#/components/schemas/Count"}}
    DiffStat:
      type: object
      required: [files, files_changed, added, removed]
      properties:
        files: &files
          type: array
          description: The first 1000, or in an event the first 20
          items:
            type: object
            required: [path, added, removed]
            properties: {path: {type: string}, added: *count-of, removed: *count-of}
        files_changed: *count-of
        added: *count-of
        removed: *count-of
    Checkpoint:
      type: object
      required: [commit, pack, patch, files, files_changed, added, removed]
      properties: {commit: *commit, pack: *artifact, patch: *artifact, files: *files, files_changed: *count-of, added: *count-of, removed: *count-of}
    Check:
      type: object
      required: [command, commit, passed, output]
      properties:
        command: {type: string}
        commit: {type: string, description: The checkpoint that it ran on}
        passed: {type: boolean}
        output: {type: string, description: The end of what it printed}
    Node:
      type: object
      required: [alias, online, version, running, targets]
      properties:
        alias: {type: string}
        online: {type: boolean, description: Ready for runs}
        version: {type: [string, "null"]}
        running: {type: integer}
        targets: {type: array, items: {$ref: "#/components/schemas/Target"}}
        workspace: {type: string, description: Where its runs work unless they name a folder}
        error: {type: string, description: Why the node's last start failed}
        resting:
          type: array
          description: Its accounts that keep failing
          items:
            type: object
            required: [target, until, reason]
            properties: {target: {type: string}, until: *time, reason: {type: string}}
    Target:
      type: object
      required: [name, serves, model, cli_version, abilities]
      properties:
        name: {type: string}
        serves: {type: [string, "null"], description: "A further name, which accounts share to be routed between"}
        model: {type: [string, "null"]}
        cli_version: {type: [string, "null"]}
        login: {type: string, description: Targets of one node with the same value share a quota}
        extra_usage: {type: boolean, description: An empty window does not stop its work}
        reserve_percent: {type: integer, description: What tasks leave of each quota window}
        resume_command: {type: array, items: {type: string}, description: Opens a session in the agent's TUI; its id comes last}
        error: {type: string, description: "Why its profile did not start, so that it gets no runs"}
        abilities:
          type: object
          properties:
            chat: {type: boolean}
            conversations: {type: boolean}
            functions: {type: boolean, description: Takes the caller's `tools`}
            model_api: {type: boolean, description: "Is passed `tool_choice`, a response format and images as they are"}
            checked_answers: {type: boolean, description: Its node sees to `tool_choice` and a response format}
            shared_process: {type: boolean, description: Plain runs take turns on one process and share its history}
            quota: {type: boolean, description: Its quota can be read}
            images: {type: boolean, description: Takes images}
            model: {type: boolean, description: Takes a run's `model`}
            effort: {type: boolean, description: Takes a run's `effort`}
    Account:
      type: object
      required: [node, target, source, read_at, windows, raw, error]
      properties:
        node: {type: string}
        target: {type: string}
        source: {enum: [request, screen, run, null]}
        read_at: *optional-time
        windows: {type: array, description: Empty where the quota is unknown, items: {$ref: "#/components/schemas/Window"}}
        raw: {type: [string, "null"], description: What the CLI said}
        error: {type: [string, "null"], description: Why there is no fresh reading}
        readable: {type: boolean, description: False where the CLI has no way to tell its quota}
        spent_until: *optional-time
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        last_quota_error: {type: [object, "null"], properties: {at: *time, message: {type: string}}}
    Window:
      type: object
      required: [label, remaining_percent, resets, resets_at, minutes, model]
      properties:
        label: {type: string}
        remaining_percent: {type: number, minimum: 0, maximum: 100}
        resets: {type: [string, "null"], description: The reset in the CLI's own words}
        resets_at: *optional-time
        minutes: {type: [integer, "null"]}
        model: {type: [string, "null"], description: The one model that this window counts for}
    Model:
      type: object
      required: [id]
      properties: {id: {type: string, description: A target}}
    VendorRequest:
      type: object
      description: The vendor's own request body.
      required: [model, messages]
      properties:
        model: {type: string, description: A target}
        messages: {type: array, items: {type: object}}
        tools: &tools {type: [array, "null"], items: {type: object}, description: With none the run is a chat turn}
        stream: &flag {type: [boolean, "null"]}
    ResponseRequest:
      type: object
      description: OpenAI's own request body.
      required: [model, input]
      properties:
        model: {type: string, description: A target}
        input: {type: [string, array, "null"], items: {type: object}}
        previous_response_id: *optional-text
        tools: *tools
        stream: *flag
