package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// NewApicurio starts Apicurio Registry with its schemas in memory, and returns the URL of its
// Confluent-compatible API. It needs a JDK, and Maven the first time.
func NewApicurio(t testing.TB) string {
	t.Helper()
	pom, err := javaFiles.ReadFile("java/apicurio.pom.xml")
	require.NoError(t, err)
	built, err := install(t.Context(), "apicurio", "pom.xml", pom, func(pomFile, _ string) error {
		source, err := javaFiles.ReadFile("java/Apicurio.java")
		if err == nil {
			err = os.WriteFile(filepath.Join(filepath.Dir(pomFile), "Apicurio.java"), source, 0o600)
		}
		if err != nil {
			return err
		}
		// skipDefault turns off the repositories other than Maven Central that Apicurio's own POM names.
		return maven(t.Context(), pomFile, "-DskipDefault", "package")
	})
	require.NoError(t, err)
	addr, err := FreeAddr()
	require.NoError(t, err)
	host, port, _ := strings.Cut(addr, ":")
	dir := t.TempDir()
	startForTest(t, dir, "Apicurio", "Listening on", append(javaCommand(filepath.Join(built, "test-registry-0-runner.jar"), false),
		"-Dquarkus.http.host="+host, "-Dquarkus.http.port="+port, "-Djava.io.tmpdir="+dir,
		"-Dquarkus.oidc.tenant-enabled=false", "-Dregistry.enable.sentry=false", "io.quarkus.runner.GeneratedMain")...)
	return "http://" + addr + "/apis/ccompat/v6"
}
