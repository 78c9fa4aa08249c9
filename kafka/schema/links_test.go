package schema_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProgramLinksOnlyTheFormatsThatItImports(t *testing.T) {
	for path, unwanted := range map[string]string{
		"..":           `twmb/avro|pkg/sr|protobuf|jsonschema`,
		"../../dlq":    `twmb/avro|pkg/sr|protobuf|jsonschema`,
		".":            `protobuf|protocompile|jsonschema|srfake`,
		"./protobuf":   `jsonschema`,
		"./jsonschema": `protobuf|protocompile`,
	} {
		linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", path).Output()
		require.NoError(t, err)
		require.Contains(t, string(linked), "pkg/kgo")
		assert.NotRegexp(t, unwanted, string(linked), path)
	}
}
