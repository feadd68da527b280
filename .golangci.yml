version: "2"

run:
  relative-path-mode: cfg
  allow-serial-runners: true
  build-tags: [stack]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocognit
    - gocritic
    - gosec
    - intrange
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    gocognit:
      min-complexity: 25
    gosec:
      excludes:
        - G104 # errcheck's job
        # The operator names the files to read, the programs to run and the hosts to call.
        - G204
        - G304
        - G702
        - G703
        - G704
    nolintlint:
      require-explanation: true
      require-specific: true
    sloglint:
      static-msg: true # a caller's text belongs in a quoted value
  exclusions:
    rules:
      # Tests make weak servers, clients and files on purpose.
      - path: (^test/|_test\.go$)
        linters: [gosec]
      - path: _test\.go$
        linters: [gocognit]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/rbacgate/rbacgate]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
