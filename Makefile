# PKGS narrows test, race, integration and lint: make lint PKGS=./kafka/...
PACKAGES := $(or $(PKGS),./...)

# All but the chaos runs, which start dozens of processes. The package with the longest tests goes first.
QUICK_PACKAGES = $(or $(PKGS),./kafka $(filter-out %/chaos,$(shell go list -e ./...)))

# Those of the packages whose tests can start a server.
SERVER_PACKAGES = $(shell go list -tags integration -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' $(PACKAGES) | awk '/internal\/testenv/ {print $$1}')

# The race detector needs a C compiler, and Go turns cgo off where there is none.
RACE := $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

# Without inlining and debug information, Go compiles in little more than half the time. These packages keep both:
# the standard library, which then comes from the same cache as in any other build, and those whose tests count
# allocations that only inlining avoids.
INLINED := std $(addprefix github.com/aloestream/aloe/,alo delegate kafka/schema/...) github.com/twmb/avro/...
QUICK_BUILD := GOFLAGS="$(shell go env GOFLAGS) '-gcflags=all=-l -dwarf=false' $(INLINED:%=-gcflags=%=)"

LINT_VERSION := v2.15.0
LINT := $(CURDIR)/.cache/golangci-lint-$(LINT_VERSION)/golangci-lint

.PHONY: test race integration lint demo ui chaos bench

# Needs only Go. Many tests wait for a broker's timers, so more of them run at once than a small machine has cores.
test:
	@ALOE_KAFKA_BROKERS= $(QUICK_BUILD) go test -vet=off -toolexec 'env GOGC=400' -p 4 -parallel 4 $(QUICK_PACKAGES)

# The same tests and the short chaos runs, fully optimised and under the race detector. Needs a C compiler.
race:
	ALOE_KAFKA_BROKERS= go test -vet=off -race -timeout 20m $(PACKAGES)

# Needs a JDK and Maven, for Kafka, HiveMQ, Artemis, ElasticMQ and Apicurio Registry;
# Python 3 with venv, for confluent-kafka; kcat; Chromium, on PATH or in
# ALOE_CHROMIUM; Mosquitto with its clients, on PATH or listed in
# ALOE_MOSQUITTO; RabbitMQ 4, on PATH or in
# ALOE_RABBITMQ; and PostgreSQL, on PATH, where Debian puts it or in
# ALOE_POSTGRES. ALOE_KAFKA_BROKERS selects an existing cluster for the tests
# that do not start their own.
integration:
	go run ./internal/cmd/withkafka -- go test -vet=off $(RACE) -count=1 -timeout 20m -tags integration $(SERVER_PACKAGES)

lint: $(LINT)
	$(QUICK_BUILD) go vet -tags integration $(PACKAGES)
	$(QUICK_BUILD) $(LINT) run $(PACKAGES)
ifeq ($(PKGS),)
	go mod tidy -diff
ifneq ($(wildcard bench/go.mod),)
	cd bench && export $(QUICK_BUILD) && go vet ./... && $(LINT) run ./... && go mod tidy -diff
endif
endif

$(LINT):
	GOBIN="$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# Needs only Go.
demo:
	go run ./examples/orders

# Needs only Go.
ui:
	go run ./examples/orders -ui

chaos:
	go run ./internal/cmd/chaos
	go run ./internal/cmd/chaos -exactly-once
	go run ./internal/cmd/chaos -exactly-once -kip848
	go run ./internal/cmd/chaos -windows

bench:
	cd bench && go run .
