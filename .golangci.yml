version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - lll
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    lll:
      line-length: 120
      tab-width: 1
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
