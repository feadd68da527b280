# docs/development.md describes each target.

# A tag's name may hold quotes, and this goes into commands.
VERSION ?= $(shell { git describe --tags --always --dirty 2>/dev/null || echo dev; } | tr -cd 'A-Za-z0-9._+-')
IMAGE ?= localhost/rbacgate:dev
ENGINE ?= $(firstword $(foreach engine,docker podman buildah,$(shell command -v $(engine))))
IMAGE_ARCH ?= $(shell go env GOARCH)
IMAGE_ARCHIVE ?= bin/rbacgate.tar
DIST ?= dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
PGO ?= auto

# Every target compiles the same way, so they share one build cache. The profile
# cmd/rbacgate/default.pgo compiles all dependencies again, so only what ships uses it.
export CGO_ENABLED := 0
export GOFLAGS := $(GOFLAGS) -trimpath -buildvcs=false -pgo=off

build = go build -pgo=$(PGO) -ldflags='-s -w -X github.com/rbacgate/rbacgate/internal/version.release=$(VERSION)' -o $(1) ./cmd/rbacgate
tool = go -C test run ./cmd/tool
race = $(shell command -v $$(go env CC))
control-plane = etcd kube-apiserver kube-controller-manager kube-scheduler kubectl rbacgate

# Go's test cache cannot see that the binary under test has changed. These tests
# mostly wait, so more run at once than there are cores.
go-test = go -C test test -count=1 -parallel=8

# These start no goroutine, and would take minutes under the race detector.
sequential-packages = ./internal/admin/install ./internal/issuer/scraper

# The packages of test/ that `make test` leaves to other targets; test/README.md says why.
e2e-packages = ./gate/prometheus ./gate/recipes ./chart/monitoring ./chart/endpoints ./install/artifacts
lifecycle-packages = ./install/upgrade ./cluster/controlplane ./cluster/lifecycle ./cluster/oncall ./cluster/kubeadm
monitoring-packages = ./chart/operator ./chart/stacks
other-packages = $(e2e-packages) $(lifecycle-packages) $(monitoring-packages) ./cluster/publish ./load ./load/cgroup

.PHONY: build quick test test-fips e2e e2e-lifecycle e2e-monitoring e2e-stacks e2e-release lint vet vulncheck demo bench pgo manifests dist release image image-archive clean

build:
	$(call build,bin/rbacgate)

quick:
	go test ./...
	@$(MAKE) --no-print-directory lint

# The floods of test/load run alone, or they and other packages would starve
# each other. They measure memory, so their gate has no race detector.
test:
	$(if $(race),,@echo 'No C compiler, so the tests run without the race detector.')
	$(if $(race),CGO_ENABLED=1 go test -race,go test) $$(go list ./... | grep -v $(patsubst .%,-e '%$$',$(sequential-packages)))
	go test $(sequential-packages)
	@$(tool) $(control-plane) $(if $(race),rbacgate-race) helm apidiff release-rbacgate >/dev/null
	go -C examples/library build ./...
	$(if $(race),RBACGATE_TEST_RACE=1) $(go-test) -p=3 -timeout=15m $$(go -C test list ./... | grep -v $(patsubst .%,-e '/test%$$',$(other-packages)))
	$(go-test) -timeout=15m ./load

# The gates run in Go's FIPS 140 mode, which needs no other build.
test-fips:
	@$(tool) $(control-plane) >/dev/null
	RBACGATE_TEST_FIPS140=$(or $(FIPS140),on) $(go-test) -p=3 -timeout=15m ./gate ./compat ./certificates/... ./install/check

# The floods, and then the kubeadm nodes, have the machine to themselves.
e2e:
	@$(tool) $(control-plane) helm kubeadm kubelet kube-proxy prom-label-proxy oauth2-proxy >/dev/null
	$(go-test) -p=3 -timeout=30m $(e2e-packages)
	$(go-test) -timeout=15m ./load/cgroup
	$(go-test) -timeout=30m -short ./cluster/kubeadm

# One package at a time, or their kubelets would starve each other.
e2e-lifecycle:
	@$(tool) $(control-plane) helm kubeadm kubelet kube-proxy >/dev/null
	$(go-test) -p=1 -timeout=45m $(lifecycle-packages)

# The operator and a current Prometheus take many minutes to build, once.
e2e-monitoring:
	@$(tool) $(control-plane) helm release-rbacgate prometheus-operator prometheus-operator-crds prometheus3 >/dev/null
	$(go-test) -p=1 -parallel=3 -timeout=30m $(monitoring-packages)

# KUBE_PROMETHEUS and HELM_CHARTS name checkouts of two other projects; see test/README.md.
e2e-stacks:
	@$(tool) $(control-plane) helm prometheus-operator prometheus-operator-crds prometheus3 >/dev/null
	$(go-test) -parallel=2 -timeout=30m -tags=stack ./chart/stacks

# Every platform, a build from an empty cache, and a kubeadm node that installs the release.
e2e-release:
	@$(tool) $(control-plane) helm kubeadm kubelet kube-proxy cosign crane syft >/dev/null
	PLATFORMS='$(PLATFORMS)' $(go-test) -timeout=55m ./cluster/publish $(ARGS)

# A cache that checkouts share returns findings under another's paths, which no exclusion matches.
# The examples leave out the linters that analyse every dependency, which takes minutes with controller-runtime.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/golangci-lint
lint:
	set -e; linter=$$($(tool) golangci-lint); "$$linter" run; (cd test && "$$linter" run); (cd release && "$$linter" run); \
	cd examples/library && "$$linter" run --enable-only=errcheck,gocritic,gosec,ineffassign,misspell,revive,unused
	actionlint=$$($(tool) actionlint) && "$$actionlint" .github/workflows/*.yml

vet:
	go vet ./...
	go -C test vet ./...
	go -C release vet ./...
	go -C examples/library vet ./...

vulncheck:
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 ./...

# Not `go run`, which would leave the demo running when make is terminated.
demo:
	go -C test build -o ../.cache/demo ./cmd/demo
	@.cache/demo $(if $(ONCE),--once)

bench: build
	go -C test run ./cmd/bench -gate='$(CURDIR)/bin/rbacgate' $(ARGS)

# go test passes when no benchmark matches, hence the grep.
pgo:
	mkdir -p .cache
	go test ./internal/server -run='^$$' -bench='^BenchmarkProxy$$' -benchtime=$(or $(BENCHTIME),10s) -o .cache/proxy.test -cpuprofile=.cache/cpu.pprof >.cache/pgo.log \
		|| { cat .cache/pgo.log; exit 1; }
	grep 'ns/op' .cache/pgo.log
	mv .cache/cpu.pprof cmd/rbacgate/default.pgo

manifests:
	helm=$$($(tool) helm) && HELM="$$helm" deploy/render.sh
	go run ./cmd/rbacgate install --patches-only --authority=cluster --patches-dir=deploy/kubeadm-patches --image=localhost/rbacgate:dev \
		--components=kube-scheduler,kube-controller-manager,etcd,kube-apiserver

# Files carry the commit's time, so that two builds agree. Outside git it is 1980, where zip's dates begin.
dist release image-archive: export SOURCE_DATE_EPOCH = $(shell git log -1 --no-show-signature --format=%ct 2>/dev/null || echo 315532800)

dist:
	mkdir -p '$(DIST)'
	rm -f '$(DIST)'/rbacgate_*.tar.gz '$(DIST)'/rbacgate_*.zip
	go -C release build -o ../.cache/release .
	set -e; for platform in $(PLATFORMS); do \
		export GOOS=$${platform%/*} GOARCH=$${platform#*/}; \
		target=$${GOOS}_$$GOARCH format=tar.gz; [ $$GOOS != windows ] || format=zip; \
		$(call build,.cache/dist/$$target/rbacgate); \
		.cache/release archive '$(DIST)/rbacgate_$(VERSION)'_$$target.$$format .cache/dist/$$target/rbacgate; \
	done
	cd '$(DIST)' && sha256sum rbacgate_* >SHA256SUMS

# VERSION is not exported, so the script sees only one that was given, and never the default.
release: export DIST := $(DIST)
release: export PLATFORMS := $(PLATFORMS)
release:
	@release/release.sh

ifeq ($(ENGINE),)
image: image-archive
else
image:
	$(ENGINE) build --build-arg VERSION='$(VERSION)' --build-arg PGO='$(PGO)' $(IMAGE_FLAGS) --tag '$(IMAGE)' .
endif

# This needs only Go. `ctr images import` and `docker load` read it.
image-archive:
	GOOS=linux GOARCH='$(IMAGE_ARCH)' $(call build,.cache/image/rbacgate)
	go -C release build -o ../.cache/release .
	mkdir -p "$$(dirname '$(IMAGE_ARCHIVE)')"
	.cache/release image-archive '$(IMAGE_ARCHIVE)' '$(IMAGE)' '$(IMAGE_ARCH)' .cache/image/rbacgate

clean:
	rm -rf .cache bin dist
