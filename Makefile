# PKGS narrows test, integration and lint: make lint PKGS=./kafka/...
PACKAGES := $(or $(PKGS),./...)

# Those of the packages whose tests can start a server.
SERVER_PACKAGES = $(shell go list -tags integration -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' $(PACKAGES) | awk '/internal\/testenv/ {print $$1}')

# The race detector needs a C compiler, and Go turns cgo off where there is none.
RACE := $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

LINT_VERSION := v2.15.0
LINT := $(CURDIR)/.cache/golangci-lint-$(LINT_VERSION)/golangci-lint

.PHONY: test integration lint demo ui chaos bench

# Needs only Go.
test:
	$(if $(RACE),,@echo "cgo is off, so the tests run without the race detector")
	ALOE_KAFKA_BROKERS= go test $(RACE) $(PACKAGES)

# Needs a JDK and Maven, for Kafka, HiveMQ, Artemis, ElasticMQ and Apicurio Registry;
# Python 3 with venv, for confluent-kafka; kcat; Chromium, on PATH or in
# ALOE_CHROMIUM; Mosquitto with its clients, on PATH or listed in
# ALOE_MOSQUITTO; RabbitMQ 4, on PATH or in
# ALOE_RABBITMQ; and PostgreSQL, on PATH, where Debian puts it or in
# ALOE_POSTGRES. ALOE_KAFKA_BROKERS selects an existing cluster for the tests
# that do not start their own.
integration:
	go run ./internal/cmd/withkafka -- go test $(RACE) -count=1 -timeout 20m -tags integration $(SERVER_PACKAGES)

lint: $(LINT)
	go vet -tags integration $(PACKAGES)
	$(LINT) run $(PACKAGES)
ifeq ($(PKGS),)
	go mod tidy -diff
ifneq ($(wildcard bench/go.mod),)
	cd bench && go vet ./... && $(LINT) run ./... && go mod tidy -diff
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
