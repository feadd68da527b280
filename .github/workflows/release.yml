name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  test:
    uses: ./.github/workflows/ci.yml
    permissions:
      contents: read

  # Only this job can push packages or read the key. It restores no cache, which another run could have poisoned.
  push:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    environment: release
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          check-latest: true
          cache: false
      - name: Get the pinned programs
        run: go -C test run ./cmd/tool cosign crane helm syft
      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          crane=$(go -C test run ./cmd/tool crane)
          "$crane" auth login ghcr.io --username="$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Run make release
        env:
          COSIGN_KEY: env://COSIGN_PRIVATE_KEY # without that secret, the release stops before it pushes
          COSIGN_PRIVATE_KEY: ${{ secrets.COSIGN_PRIVATE_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        # As an argument of make, a $(NAME) in the tag would be expanded before the tag is checked.
        run: REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" VERSION="$GITHUB_REF_NAME" make release
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist/${{ github.ref_name }}
          if-no-files-found: error

  # Only this job can write to the repository. It runs none of the repository's code.
  publish:
    needs: push
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - name: Attach the files to a GitHub release
        env:
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: gh release create "$GITHUB_REF_NAME" ./* --repo="$GITHUB_REPOSITORY" --verify-tag --generate-notes --prerelease="$PRERELEASE"
