package testenv

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed java
var javaFiles embed.FS

// classpathOf returns the class path of the server that java/NAME.pom.xml describes. The first
// call in a checkout, or after a change to that file, has Maven copy the jars into .cache.
func classpathOf(ctx context.Context, name string) (string, error) {
	pom, err := javaFiles.ReadFile("java/" + name + ".pom.xml")
	if err != nil {
		return "", err
	}
	root, err := run(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/aloestream/aloe")
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	jars := filepath.Join(root, ".cache", fmt.Sprintf("%s-%.4x", name, sha256.Sum256(pom)))
	if !exists(jars) {
		if err := resolveJars(ctx, pom, jars); err != nil {
			return "", fmt.Errorf("fetch the jars of %s (needs Maven and Java 17 or later): %w", name, err)
		}
	}
	return filepath.Join(jars, "*"), nil
}

// resolveJars fills dir whole or not at all, even beside another process that does the same.
func resolveJars(ctx context.Context, pom []byte, dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "maven-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	pomFile, jars := filepath.Join(work, "pom.xml"), filepath.Join(work, "jars")
	if err := os.WriteFile(pomFile, pom, 0o600); err != nil {
		return err
	}
	if _, err := run(ctx, "mvn", "--batch-mode", "--quiet", "--file", pomFile,
		"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", "-DoutputDirectory="+jars); err != nil {
		return err
	}
	if err := os.Rename(jars, dir); err != nil && !exists(dir) {
		return err
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// run returns a command's standard output, or an error with all that it printed.
func run(ctx context.Context, command ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", command[0], err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}
