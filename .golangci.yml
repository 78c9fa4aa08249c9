version: "2"

run:
  build-tags: [integration]
  allow-parallel-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/aloestream/aloe]

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, revive, testifylint, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
  settings:
    misspell:
      ignore-rules: [mosquitto]
    revive:
      rules:
        - name: exported
          arguments: [disable-stuttering-check]
    testifylint:
      disable: [float-compare, go-require, require-error]
    # The direction of imports. Tests may import anything.
    depguard:
      rules:
        alo:
          list-mode: strict
          files: ["${config-path}/alo/**", "${config-path}/internal/{ctxkey,fault,syncx}/**", "!$test"]
          allow:
            - $gostd
            - github.com/aloestream/aloe/internal/ctxkey
        delegate:
          list-mode: strict
          files: ["${config-path}/delegate/**", "!$test"]
          allow:
            - $gostd
            - github.com/aloestream/aloe/alo
            - github.com/aloestream/aloe/internal/fault
        observe-and-lane:
          list-mode: strict
          files: ["${config-path}/stream/{observe,lane}/**", "!$test"]
          allow:
            - $gostd
            - github.com/aloestream/aloe/alo
            - github.com/aloestream/aloe/internal/ctxkey
            - github.com/aloestream/aloe/stream/observe
        engine:
          list-mode: strict
          files: ["${config-path}/internal/{crash,engine,ratelog,streamerr}/**", "!$test"]
          allow:
            - $gostd
            - github.com/aloestream/aloe/alo
            - github.com/aloestream/aloe/delegate
            - github.com/aloestream/aloe/internal/
            - github.com/aloestream/aloe/stream/lane
            - github.com/aloestream/aloe/stream/observe
            - golang.org/x/time
        broker:
          list-mode: strict
          files: ["${config-path}/stream/broker/**", "!$test"]
          allow:
            - $gostd
            - github.com/aloestream/aloe/alo
            - github.com/aloestream/aloe/delegate
            - github.com/aloestream/aloe/internal/
            - github.com/aloestream/aloe/stream/lane
            - github.com/aloestream/aloe/stream/observe
        stream:
          list-mode: strict
          files: ["${config-path}/stream/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/aloestream/aloe/alo
            - github.com/aloestream/aloe/delegate
            - github.com/aloestream/aloe/internal/
            - github.com/aloestream/aloe/stream/broker
            - github.com/aloestream/aloe/stream/lane
            - github.com/aloestream/aloe/stream/observe
            - golang.org/x/time
        engine-users:
          files: ["!${config-path}/stream/*.go", "!${config-path}/stream/broker/**", "!${config-path}/internal/crash/**", "!$test"]
          deny:
            - {pkg: github.com/aloestream/aloe/internal/engine, desc: everything else is written with stream and broker}
        stream-adapters:
          files: ["${config-path}/stream/**", "!$test"]
          deny:
            - {pkg: github.com/aloestream/aloe/kafka, desc: brokers import stream and not the reverse}
            - {pkg: github.com/aloestream/aloe/mqtt, desc: brokers import stream and not the reverse}
            - {pkg: github.com/aloestream/aloe/rabbitmq, desc: brokers import stream and not the reverse}
            - {pkg: github.com/aloestream/aloe/sqs, desc: brokers import stream and not the reverse}
        broker-adapters:
          files: ["${config-path}/kafka/**", "${config-path}/mqtt/**", "${config-path}/rabbitmq/**", "${config-path}/sqs/**", "!$test"]
          deny:
            - {pkg: github.com/aloestream/aloe/internal, desc: a broker adapter is written with public API alone}
        kafka-clients:
          files:
            - "!${config-path}/kafka/**"
            - "!${config-path}/{bench,cmd,examples,internal/chaos,internal/cmd,internal/testenv}/**"
            - "!${config-path}/dlq/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/twmb/franz-go, desc: only kafka links the Kafka client}
            - {pkg: github.com/aloestream/aloe/kafka, desc: only programs import a broker adapter}
        mqtt-clients:
          files:
            - "!${config-path}/mqtt/**"
            - "!${config-path}/{bench,cmd,examples,internal/chaos,internal/cmd,internal/testenv}/**"
            - "!${config-path}/dlq/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/eclipse/paho, desc: only mqtt links the MQTT clients}
            - {pkg: github.com/aloestream/aloe/mqtt, desc: only programs import a broker adapter}
        rabbitmq-client:
          files:
            - "!${config-path}/rabbitmq/**"
            - "!${config-path}/{bench,cmd,examples}/**"
            - "!${config-path}/dlq/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/rabbitmq, desc: only rabbitmq links the AMQP client}
            - {pkg: github.com/aloestream/aloe/rabbitmq, desc: only programs import a broker adapter}
        sqs-client:
          files:
            - "!${config-path}/sqs/**"
            - "!${config-path}/{bench,cmd,examples,internal/testenv}/**"
            - "!${config-path}/dlq/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/aws, desc: only sqs links the AWS SDK}
            - {pkg: github.com/aloestream/aloe/sqs, desc: only programs import a broker adapter}
        test-brokers:
          files:
            - "!${config-path}/kafka/kafkatest/**"
            - "!${config-path}/{bench,examples,internal/chaos,internal/cmd,internal/killtest,internal/testenv}/**"
            - "!$test"
          deny:
            - {pkg: github.com/twmb/franz-go/pkg/kfake, desc: the library links no broker}
            - {pkg: github.com/aloestream/aloe/kafka/kafkatest, desc: the library links no broker}
            - {pkg: github.com/aloestream/aloe/internal/testenv, desc: the library links no broker}
        kafkatest:
          files: ["${config-path}/kafka/kafkatest/**", "!$test"]
          deny:
            - {pkg: github.com/aloestream/aloe, desc: kafkatest checks the library and so shares no code with it}
            - {pkg: testing, desc: programs import kafkatest too}
        sql-drivers:
          files: ["!${config-path}/{bench,examples}/**", "!$test"]
          deny:
            - {pkg: github.com/jackc/pgx, desc: the program chooses its SQL driver}
            - {pkg: github.com/lib/pq, desc: the program chooses its SQL driver}
        rxgo:
          files: ["!${config-path}/stream/rx/**", "!${config-path}/{bench,examples}/**", "!$test"]
          deny:
            - {pkg: github.com/reactivex/rxgo, desc: only stream/rx links RxGo}
            - {pkg: github.com/aloestream/aloe/stream/rx, desc: only programs import an adapter}
        telemetry:
          files:
            - "!${config-path}/stream/*{otel,telemetry}*/**"
            - "!${config-path}/stream/service/**"
            - "!${config-path}/{bench,cmd,examples}/**"
            - "!$test"
          deny:
            - {pkg: go.opentelemetry.io, desc: only streamotel and service link OpenTelemetry}
            - {pkg: github.com/prometheus, desc: only service links Prometheus}
            - {pkg: github.com/aloestream/aloe/stream/service, desc: only programs import the service runner}
