name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call: # before a release
  schedule:
    - cron: "17 5 * * 1" # vulnerabilities are found in code that has not changed

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        targets: [test, lint vet, e2e, e2e-lifecycle, e2e-monitoring, e2e-release, image, vulncheck]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # the tests build the last release from history
      - uses: actions/setup-go@v6
        with:
          # The pinned linter cannot read a newer Go's library, and vet shows that the oldest still compiles.
          go-version: ${{ matrix.targets == 'lint vet' && '1.26' || 'stable' }}
          check-latest: true
          cache-dependency-path: "**/go.sum"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/rbacgate
          key: tools-${{ matrix.targets }}-${{ hashFiles('test/internal/tools/**') }}
      - if: ${{ !startsWith(matrix.targets, 'e2e') }}
        run: make ${{ matrix.targets }}
      - if: startsWith(matrix.targets, 'e2e')
        name: Run make ${{ matrix.targets }} as root
        run: |
          sudo .ci/packages
          sudo --preserve-env=HOME env "PATH=$PATH" make ${{ matrix.targets }}
          sudo chown -R "$USER" ~/.cache ~/go
