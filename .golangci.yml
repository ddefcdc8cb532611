version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    misspell:
      # The API's state is CANCELLED.
      ignore-rules: [cancelled, cancelling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [teardown.dev/teardown]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
