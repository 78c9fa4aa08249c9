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
	jars, err := install(ctx, name, "pom.xml", pom, func(pomFile, target string) error {
		return maven(ctx, pomFile, "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", "-DoutputDirectory="+target)
	})
	return filepath.Join(jars, "*"), err
}

func maven(ctx context.Context, pomFile string, args ...string) error {
	if _, err := run(ctx, append([]string{"mvn", "--batch-mode", "--quiet", "--file", pomFile}, args...)...); err != nil {
		return fmt.Errorf("it needs Maven and Java 17 or later: %w", err)
	}
	return nil
}

// install returns the directory in .cache that is made from a recipe. If there is none yet, it
// writes the recipe to a file of the given name, and has build fill the directory "target" beside
// that. The result appears whole or not at all, even beside another process that does the same.
func install(ctx context.Context, name, fileName string, recipe []byte, build func(recipeFile, target string) error) (string, error) {
	root, err := run(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/aloestream/aloe")
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	dir := filepath.Join(root, ".cache", fmt.Sprintf("%s-%.4x", name, sha256.Sum256(recipe)))
	if exists(dir) {
		return dir, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "installing-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	recipeFile, target := filepath.Join(work, fileName), filepath.Join(work, "target")
	if err := os.WriteFile(recipeFile, recipe, 0o600); err != nil {
		return "", err
	}
	if err := build(recipeFile, target); err != nil {
		return "", fmt.Errorf("install %s: %w", name, err)
	}
	if err := os.Rename(target, dir); err != nil && !exists(dir) {
		return "", err
	}
	return dir, nil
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
