# docs/testing.md describes these targets.

LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)
IMAGES ?= redis:6.0 redis:7.0 redis:8.0 redis:8.6 valkey/valkey:8.1 valkey/valkey:9
CELLPROXY_SOAK ?= 3m

# Tests depend on the server, which go test's cache knows nothing of.
GOTEST = scripts/gotest.sh -count=1 $(TESTFLAGS)
# Every package whose tests start a server.
REDIS_PACKAGES = $(shell go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | \
	awk '/\/internal\/dev\/testredis/ || $$1 ~ /\/compat$$/ { print $$1 }')
# These leave out the tests that build the command or the last release.
QUICK_PACKAGES = $(shell go list ./... | grep -v -e /integration/ -e /internal/dev/released)

.PHONY: test test-quick lint linter test-matrix test-clients soak bench dist generate redis programs

test: redis programs
	$(GOTEST) -race ./...

# Under -short, tests that need a server are skipped. The docs' tests run the go command, of which the cache knows nothing.
test-quick:
	go test -short $(TESTFLAGS) $(QUICK_PACKAGES)
	go test -short -count=1 $(TESTFLAGS) ./integration/docs

lint: $(LINT)
	$(LINT) run ./...

test-matrix: programs
	@failed=; for image in $(IMAGES); do \
		echo "== $$image"; \
		CELLPROXY_TEST_SERVER=container CELLPROXY_TEST_IMAGE=$$image $(GOTEST) -race $(REDIS_PACKAGES) || failed="$$failed $$image"; \
	done; \
	[ -z "$$failed" ] || { echo "FAIL on$$failed"; exit 1; }

test-clients: redis
	scripts/need.sh redis-tools python3-redis ruby-redis php-cli php-redis node-redis python3-rq python3-celery
	$(GOTEST) -tags clients -run Clients ./integration/...

soak: redis
	CELLPROXY_TEST_REQUIRE=1 CELLPROXY_SOAK=$(CELLPROXY_SOAK) go test -count=1 -race -v -timeout 0 -run TestFaults $(TESTFLAGS) ./integration/outage

bench:
	scripts/need.sh redis-server redis-tools haproxy
	scripts/unpack.sh nginx caddy
	PATH="$(CURDIR)/bin:$$PATH:/usr/sbin" go run ./internal/dev/bench $(BENCHFLAGS)

dist:
	scripts/dist.sh

generate:
	go generate ./...

# With an engine, the tests get their own image.
redis:
	@command -v redis-server >/dev/null || command -v valkey-server >/dev/null || \
		{ [ "$$CELLPROXY_TEST_SERVER" != local ] && docker info >/dev/null 2>&1; } || scripts/need.sh redis-server

# The other programs that tests run.
programs:
	@for program in lua5.4 tmux chromium; do command -v $$program >/dev/null || scripts/need.sh $$program || exit; done
	@command -v redis-cli >/dev/null || scripts/need.sh redis-tools
	@scripts/unpack.sh nginx caddy prometheus

linter: $(LINT)

# Unoptimised, it builds in two thirds of the time, and runs a few seconds longer.
$(LINT):
	GOBIN=$(CURDIR)/bin go install -gcflags='all=-dwarf=false -N -l' -ldflags=-s github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@
