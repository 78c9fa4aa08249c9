package testenv

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// MQTTBroker is a running HiveMQ, Artemis or RabbitMQ that lets anonymous clients in, and is
// killed when its test ends. These take seconds to start, so subtests should share one.
type MQTTBroker struct {
	// Addr is the MQTT listener as host:port.
	Addr string

	t   testing.TB
	dir string
}

func newMQTTBroker(t testing.TB) *MQTTBroker {
	t.Helper()
	b := &MQTTBroker{t: t, dir: t.TempDir()}
	b.Addr = loopback + ":" + b.freePort()
	return b
}

// URL returns the address of the listener, as mqtt://host:port.
func (b *MQTTBroker) URL() string { return "mqtt://" + b.Addr }

func (b *MQTTBroker) freePort() string {
	b.t.Helper()
	addr, err := FreeAddr()
	require.NoError(b.t, err)
	return strings.TrimPrefix(addr, loopback+":")
}

// write puts a file in the broker's directory, and returns its path.
func (b *MQTTBroker) write(name, content string) string {
	b.t.Helper()
	file := filepath.Join(b.dir, name)
	require.NoError(b.t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(b.t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

// start runs a program of the broker, and waits until it has printed readyText.
func (b *MQTTBroker) start(name, readyText string, command ...string) {
	b.t.Helper()
	startForTest(b.t, b.dir, name, readyText, command...)
}

// startJava runs the program java/NAME.java with the jars of java/name.pom.xml.
func (b *MQTTBroker) startJava(name string, args ...string) {
	b.t.Helper()
	classpath, err := classpathOf(b.t.Context(), strings.ToLower(name))
	require.NoError(b.t, err)
	source, err := javaFiles.ReadFile("java/" + name + ".java")
	require.NoError(b.t, err)
	program := []string{"-Djava.io.tmpdir=" + b.dir, b.write(name+".java", string(source))}
	b.start(name, name+" is ready", slices.Concat(javaCommand(classpath, false), program, args)...)
}
