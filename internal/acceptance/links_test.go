package acceptance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAKafkaProgramLinksNothingElse(t *testing.T) {
	linked := output(t, command(t, checkout(t), "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./kafka", "./examples/quickstart"))
	require.Contains(t, linked, module+"/kafka")
	require.Contains(t, linked, "github.com/twmb/franz-go/pkg/kgo")
	for _, name := range linked {
		assert.NotRegexp(t, `mqtt|paho|rabbitmq|amqp|sqs|aws|rxgo|/rx$|otel|telemetry|prometheus|kfake|testify|properties|pkcs|humanize`, name)
	}
}

func TestADeadLetterDirectoryLinksNoBroker(t *testing.T) {
	linked := output(t, command(t, checkout(t), "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./dlq/directory"))
	require.Contains(t, linked, module+"/dlq/directory")
	for _, name := range linked {
		assert.NotRegexp(t, `kafka|franz|mqtt|paho|amqp|sqs|aws|rxgo|otel|prometheus|cobra|testify`, name)
	}
}
