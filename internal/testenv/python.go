package testenv

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

const pythonRequirements = "confluent-kafka[avro,json,protobuf,schemaregistry]==2.16.1\n"

// Python returns the path of an interpreter that has Confluent's Kafka client. It needs python3 with
// its venv module, and installs the client in .cache the first time.
func Python(t testing.TB) string {
	t.Helper()
	interpreter := filepath.Join("bin", "python")
	dir, err := install(t.Context(), "python", "requirements.txt", []byte(pythonRequirements), func(requirements, target string) error {
		_, err := run(t.Context(), "python3", "-m", "venv", target)
		if err == nil {
			_, err = run(t.Context(), filepath.Join(target, interpreter), "-m", "pip", "install", "--quiet", "--no-compile", "--requirement", requirements)
		}
		return err
	})
	require.NoError(t, err)
	return filepath.Join(dir, interpreter)
}
