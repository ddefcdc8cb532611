version: v2
inputs:
  - directory: proto
plugins:
  - local: bin/tools/protoc-gen-go
    out: gen
    opt: paths=source_relative
  - local: bin/tools/protoc-gen-go-grpc
    out: gen
    opt: paths=source_relative
  - local: bin/tools/protoc-gen-grpc-gateway
    out: gen
    opt: paths=source_relative
  - local: bin/tools/protoc-gen-openapiv2
    out: gen/openapi
    strategy: all
    opt:
      - allow_merge=true
      - merge_file_name=teardown
      - openapi_configuration=openapi.yaml
      - openapi_naming_strategy=simple
      - simple_operation_ids=true
