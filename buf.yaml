version: v2
modules:
  - path: proto
    lint:
      use: [STANDARD]
      except:
        # Google's API design guides: nested enums with plain names, and
        # methods that return the resource itself.
        - ENUM_VALUE_PREFIX
        - RPC_REQUEST_RESPONSE_UNIQUE
        - RPC_RESPONSE_STANDARD_NAME
    breaking:
      use: [FILE]
  # Written by `make generate` from the pinned Go modules.
  - path: bin/imports
