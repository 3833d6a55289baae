version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - depguard
    - durationcheck
    - errchkjson
    - errorlint
    - exhaustive
    - forcetypeassert
    - gocognit
    - gocritic
    - gosec
    - intrange
    - lll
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
    # Imports point inward. docs/architecture.md has the picture.
    depguard:
      rules:
        errors:
          files: ["**/ca/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        pure:
          files: ["**/ca/pki/*.go", "**/ca/policy/*.go", "**/ca/rotation/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/mayfly-ca/mayfly/internal/protocol$
            - github.com/mayfly-ca/mayfly/internal/plumbing/duration
            - github.com/mayfly-ca/mayfly/internal/plumbing/suggest
            - github.com/mayfly-ca/mayfly/internal/plumbing/textfile
          deny:
            - {pkg: os, desc: this package does no I/O}
            - {pkg: net/http, desc: this package does no I/O}
            - {pkg: google.golang.org/grpc, desc: this package does no I/O}
            - {pkg: github.com/mayfly-ca/mayfly/ca/client, desc: this package does no I/O}
            - {pkg: github.com/mayfly-ca/mayfly/internal, desc: imports point inward}
        plumbing:
          files: ["**/internal/plumbing/**", "!$test"]
          list-mode: lax
          allow: [github.com/mayfly-ca/mayfly/internal/plumbing]
          deny:
            - {pkg: github.com/mayfly-ca/mayfly, desc: plumbing knows nothing of the CA}
        client:
          files:
            - "**/ca/client/*.go"
            - "**/internal/{home,renew,protocol}/**"
            - "**/internal/keys/pemkey/*.go"
            - "!$test"
          list-mode: strict
          allow:
            - $gostd
            - github.com/go-jose/go-jose/v4
            - golang.org/x
            - google.golang.org
            - github.com/mayfly-ca/mayfly/ca$
            - github.com/mayfly-ca/mayfly/proto
            - github.com/mayfly-ca/mayfly/internal/home
            - github.com/mayfly-ca/mayfly/internal/keys/pemkey
            - github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile
            - github.com/mayfly-ca/mayfly/internal/plumbing/sleep
            - github.com/mayfly-ca/mayfly/internal/plumbing/textfile
            - github.com/mayfly-ca/mayfly/internal/protocol
            - github.com/mayfly-ca/mayfly/internal/renew
        engine:
          files: ["**/internal/{engine,ledger}/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/mayfly-ca/mayfly/internal/keys$
            - github.com/mayfly-ca/mayfly/internal/keys/pemkey
            - github.com/mayfly-ca/mayfly/internal/ledger
            - github.com/mayfly-ca/mayfly/internal/plumbing
            - github.com/mayfly-ca/mayfly/internal/protocol$
          deny:
            - {pkg: google.golang.org/grpc, desc: the engine knows no transport}
            - {pkg: net/http, desc: the engine knows no transport}
            - {pkg: github.com/mayfly-ca/mayfly/proto, desc: the engine knows no transport}
            - {pkg: github.com/mayfly-ca/mayfly/internal, desc: imports point inward}
        adapters:
          files: ["**/internal/{store,keys,secret,policyfile,httpproxy}/**", "!$test"]
          deny:
            - {pkg: github.com/mayfly-ca/mayfly/internal/server, desc: imports point inward}
            - {pkg: github.com/mayfly-ca/mayfly/internal/broker, desc: imports point inward}
            - {pkg: github.com/mayfly-ca/mayfly/internal/guard, desc: imports point inward}
            - {pkg: github.com/mayfly-ca/mayfly/internal/console, desc: imports point inward}
        callers:
          files: ["**/internal/{broker,guard,console,show,httpproxy}/**", "!$test"]
          deny:
            - {pkg: github.com/mayfly-ca/mayfly/internal/engine, desc: this program reaches the CA only by its API}
            - {pkg: github.com/mayfly-ca/mayfly/internal/server, desc: this program reaches the CA only by its API}
            - {pkg: github.com/mayfly-ca/mayfly/internal/store, desc: this program reaches the CA only by its API}
        product:
          files: [$all, "!$test", "!**/internal/{testbed,bench}/**", "!**/cmd/**"]
          deny:
            - {pkg: testing, desc: only tests may}
            - {pkg: github.com/mayfly-ca/mayfly/internal/testbed, desc: only tests may}
            - {pkg: github.com/mayfly-ca/mayfly/internal/cli, desc: imports point inward}
        databases:
          files: [$all, "!$test", "!**/internal/store/**"]
          deny:
            - {pkg: database/sql, desc: only the store may}
            - {pkg: github.com/jackc/pgx/v5/pgxpool, desc: only the store may}
            - {pkg: modernc.org/sqlite, desc: only the store may}
        vault:
          files: [$all, "!$test", "!**/internal/{keys/vault,testbed}/**"]
          deny:
            - {pkg: github.com/hashicorp/vault, desc: only the Vault key holder may}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 25
    gosec:
      # Opening the files and running the programs that its user names is what a command is for.
      excludes: [G204, G304, G702, G703]
    lll:
      line-length: 120
      tab-width: 4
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
