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
