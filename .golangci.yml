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
    - depguard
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
    depguard:
      rules:
        # Only cmd knows the command line. Packages take plain structs.
        command-line:
          files: ["${config-path}/internal/**", "${config-path}/proxy/**", "${config-path}/authn/**", "${config-path}/authz/**", "!$test", "!${config-path}/internal/testkit/**"]
          deny:
            - pkg: github.com/rbacgate/rbacgate/cmd
            - pkg: github.com/spf13/cobra
            - pkg: github.com/spf13/pflag
        # All that proxy links: no OIDC, audit log, listener, file of the gate or other program.
        library:
          files: ["${config-path}/proxy/**", "${config-path}/authz/**", "${config-path}/internal/guard/**", "${config-path}/internal/scraper/**", "${config-path}/internal/review/**", "${config-path}/internal/route/**", "${config-path}/authn/*.go", "!$test"]
          deny:
            - pkg: github.com/rbacgate/rbacgate/authn/oidc
            - pkg: github.com/rbacgate/rbacgate/internal/server
            - pkg: github.com/rbacgate/rbacgate/internal/config
            - pkg: github.com/rbacgate/rbacgate/internal/identity
            - pkg: github.com/rbacgate/rbacgate/internal/files
            - pkg: github.com/rbacgate/rbacgate/internal/issuer
            - pkg: github.com/rbacgate/rbacgate/internal/admin
        # The gate holds no code of the issuer or of the administrator's tools.
        gate:
          files: ["${config-path}/authn/**", "${config-path}/internal/server/**", "${config-path}/internal/config/**", "${config-path}/internal/identity/**", "!$test"]
          deny:
            - pkg: github.com/rbacgate/rbacgate/internal/issuer
            - pkg: github.com/rbacgate/rbacgate/internal/admin
        # The issuer holds none of theirs.
        issuer:
          files: ["${config-path}/internal/issuer/**", "!$test"]
          deny:
            - pkg: github.com/rbacgate/rbacgate/internal/admin
            - pkg: github.com/rbacgate/rbacgate/internal/config
            - pkg: github.com/rbacgate/rbacgate/internal/guard
            - pkg: github.com/rbacgate/rbacgate/internal/identity
        # Rules are pure: the controller reads the facts, and the CA signs.
        policy:
          files: ["${config-path}/internal/issuer/policy/**", "!$test"]
          deny:
            - pkg: github.com/rbacgate/rbacgate/internal/issuer/controller
            - pkg: github.com/rbacgate/rbacgate/internal/issuer/ca
            - pkg: github.com/rbacgate/rbacgate/internal/files
            - pkg: net/http
            - pkg: os
        # check only reads, so it has no use for install.
        check:
          files: ["${config-path}/internal/admin/check/**", "!$test"]
          deny:
            - pkg: github.com/rbacgate/rbacgate/internal/admin/install
        # Leaves import only one another.
        leaves:
          files: ["${config-path}/internal/kube/**", "${config-path}/internal/pki/**", "${config-path}/internal/files/**", "${config-path}/internal/names/**", "${config-path}/internal/log/**", "${config-path}/internal/problem/**", "!$test"]
          deny:
            - pkg: github.com/rbacgate/rbacgate/proxy
            - pkg: github.com/rbacgate/rbacgate/authn
            - pkg: github.com/rbacgate/rbacgate/authz
            - pkg: github.com/rbacgate/rbacgate/internal/admin
            - pkg: github.com/rbacgate/rbacgate/internal/config
            - pkg: github.com/rbacgate/rbacgate/internal/guard
            - pkg: github.com/rbacgate/rbacgate/internal/identity
            - pkg: github.com/rbacgate/rbacgate/internal/issuer
            - pkg: github.com/rbacgate/rbacgate/internal/review
            - pkg: github.com/rbacgate/rbacgate/internal/route
            - pkg: github.com/rbacgate/rbacgate/internal/server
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
