# What the OpenAPI document says beyond the .proto files.
openapiOptions:
  # A merged document takes these options from the first file that has them.
  file:
    - file: teardown/v1/service.proto
      option:
        info:
          title: teardown
          description: Deletes Kubernetes objects as durable jobs.
          version: v1
        securityDefinitions:
          security:
            bearer:
              type: TYPE_API_KEY
              in: IN_HEADER
              name: Authorization
              description: "`Bearer TOKEN`, with a token of the cluster."
        security:
          - securityRequirement:
              bearer: {}
  method:
    # teardownd streams bare events, not the gateway's {"result": ...} wrappers.
    - method: teardown.v1.TeardownService.WatchEvents
      option:
        produces:
          - application/x-ndjson
          - text/event-stream
        parameters:
          headers:
            - name: Last-Event-ID
              type: STRING
              description: The last event already seen. It overrides `afterSequence`.
        responses:
          "200":
            description: >-
              A stream of Events: one a line, or one in the `data` of each
              server-sent event. If it fails, the last is `{"error": Status}`.
            schema:
              jsonSchema:
                ref: .teardown.v1.Event
          "204":
            description: For server-sent events only. The job is done, and no event is left.
