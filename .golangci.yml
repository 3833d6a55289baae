version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - durationcheck
    - errchkjson
    - errorlint
    - exhaustive
    - forcetypeassert
    - gocritic
    - gosec
    - intrange
    - misspell
    - nilerr
    - nilnil
    - noctx
    - nolintlint
    - revive
    - rowserrcheck
    - sqlclosecheck
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    exhaustive:
      default-signifies-exhaustive: true
    gosec:
      # Opening the files and running the programs that its user names is what a command is for.
      excludes: [G204, G304, G702, G703]
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      dot-import-whitelist: [github.com/mayfly-ca/mayfly/internal/testbed]
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests and benchmarks read better with the testbed's helpers unqualified, and may panic.
      - path: _test\.go|^internal/bench/
        linters: [revive]
        text: dot-imports
      - path: _test\.go|^internal/bench/
        linters: [forcetypeassert]
      # An example shows the shortest call; a proxy's hook is handed a response that is not its to close.
      - path: example_test\.go
        linters: [noctx]
      - path: vault_test\.go
        linters: [bodyclose]
      # Tests make weak keys, made-up secrets and lax servers on purpose.
      - path: _test\.go
        linters: [gosec]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/mayfly-ca/mayfly]
