package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// MosquittoEnv names the variable that lists the Mosquitto binaries to test
// against, separated as in PATH.
const MosquittoEnv = "ALOE_MOSQUITTO"

// MosquittoConfig describes a broker. The zero value has one TCP listener and
// Mosquitto's own defaults, except that it lets anonymous clients in and turns
// Nagle's algorithm off.
type MosquittoConfig struct {
	// Binary is the program to run. The default is the first of [MosquittoBinaries].
	Binary string
	// Lines are further global lines of mosquitto.conf, such as
	// "max_queued_messages 0" or "allow_anonymous false". With "persistence
	// true", sessions survive a Stop and a Restart.
	Lines []string
	// ListenerLines are settings of the TCP listener, such as "max_qos 1". Among
	// Lines they would open Mosquitto's default port on every interface.
	ListenerLines []string
	// WebSocket adds a WebSocket listener, which not every build supports: see
	// [ErrNoWebSocket].
	WebSocket bool
	// TLS adds a TLS listener with these certificates.
	TLS *Certs
	// RequireClientCert makes the TLS listener demand a client certificate.
	RequireClientCert bool
	// Users, if there are any, are the only clients that the broker lets in. See
	// [Mosquitto.SetUsers].
	Users []MosquittoUser
}

// ErrNoWebSocket is the error of a Mosquitto built without WebSocket support.
var ErrNoWebSocket = errors.New("this build of Mosquitto has no WebSocket support")

// Mosquitto is a running MQTT broker.
type Mosquitto struct {
	// Addr, WebSocketAddr and TLSAddr are the listeners as host:port, empty if not asked for.
	Addr, WebSocketAddr, TLSAddr string

	dir    string
	server server
}

// MosquittoBinaries returns the binaries in [MosquittoEnv], or else the one on PATH.
func MosquittoBinaries() []string {
	binaries := slices.DeleteFunc(filepath.SplitList(os.Getenv(MosquittoEnv)), func(s string) bool { return s == "" })
	if len(binaries) == 0 {
		return []string{"mosquitto"}
	}
	return binaries
}

var mosquittoVersion = regexp.MustCompile(`mosquitto version (\S+)`)

// EachMosquitto runs test once for each of [MosquittoBinaries], as a subtest
// named after its version.
func EachMosquitto(t *testing.T, test func(t *testing.T, binary string)) {
	t.Helper()
	for _, binary := range MosquittoBinaries() {
		help, err := exec.Command(binary, "-h").Output() // exits with a failure even so
		version := mosquittoVersion.FindSubmatch(help)
		if version == nil {
			t.Fatalf("cannot run %s: %v; install Mosquitto or set %s", binary, err, MosquittoEnv)
		}
		t.Run("mosquitto-"+string(version[1]), func(t *testing.T) { test(t, binary) })
	}
}

// NewMosquitto is [StartMosquitto] for a test. It closes the broker when the
// test ends, and shows the end of its log if the test failed. It skips a test
// that asks for WebSocket of a build that has none.
func NewMosquitto(t testing.TB, config MosquittoConfig) *Mosquitto {
	t.Helper()
	m, err := StartMosquitto(t.Context(), config)
	if errors.Is(err, ErrNoWebSocket) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("Mosquitto's log ends:\n%s", tail(m.Log()))
		}
		m.Close()
	})
	return m
}

// StartMosquitto starts a broker and returns once it listens. The context
// bounds the start only; the caller must close the broker.
func StartMosquitto(ctx context.Context, config MosquittoConfig) (*Mosquitto, error) {
	dir, err := os.MkdirTemp("", "aloe-mosquitto-")
	if err != nil {
		return nil, err
	}
	m := &Mosquitto{dir: dir}
	if err := m.start(ctx, config); err != nil {
		if strings.Contains(m.Log(), "Websockets support not available") {
			err = ErrNoWebSocket
		}
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Mosquitto) start(ctx context.Context, config MosquittoConfig) error {
	lines := slices.Concat([]string{
		"user root", // stay root if started as root, to read the test's files; no effect otherwise
		"allow_anonymous true",
		"set_tcp_nodelay true",
		"persistence_location " + m.dir + string(filepath.Separator),
	}, config.Lines)
	secured := len(config.Users) > 0
	if secured {
		if err := m.writeUsers(config.Users); err != nil {
			return err
		}
		lines = append(lines, "allow_anonymous false", "password_file "+m.passwordFile(), "acl_file "+m.aclFile())
	}
	listeners := map[*string][]string{&m.Addr: config.ListenerLines}
	if config.WebSocket {
		listeners[&m.WebSocketAddr] = []string{"protocol websockets", "socket_domain ipv4"}
	}
	if certs := config.TLS; certs != nil {
		listeners[&m.TLSAddr] = []string{
			"cafile " + certs.CAFile, "certfile " + certs.ServerCertFile, "keyfile " + certs.ServerKeyFile,
			fmt.Sprint("require_certificate ", config.RequireClientCert),
		}
	}
	for addr, settings := range listeners {
		var err error
		if *addr, err = FreeAddr(); err != nil {
			return err
		}
		host, port, _ := strings.Cut(*addr, ":")
		lines = slices.Concat(lines, []string{"listener " + port + " " + host}, settings)
	}
	file := filepath.Join(m.dir, "mosquitto.conf")
	if err := writeLines(file, lines); err != nil {
		return err
	}
	m.server = server{
		name:    "Mosquitto",
		command: []string{cmp.Or(config.Binary, MosquittoBinaries()[0]), "-c", file},
		logFile: filepath.Join(m.dir, "mosquitto.log"),
		ready: func(output string) bool {
			// It listens a moment before it handles the signal to reload, which would kill it.
			if secured && !strings.Contains(output, " running") {
				return false
			}
			for addr := range listeners {
				conn, err := net.Dial("tcp", *addr)
				if err != nil {
					return false
				}
				_ = conn.Close()
			}
			return true
		},
	}
	return m.Restart(ctx)
}

// URL returns the address of the TCP listener, as mqtt://host:port.
func (m *Mosquitto) URL() string { return "mqtt://" + m.Addr }

// Kill ends the broker with SIGKILL and waits until it has gone.
func (m *Mosquitto) Kill() { m.server.kill() }

// Stop shuts the broker down in order, saving its sessions if persistence is on.
func (m *Mosquitto) Stop() error { return m.server.stop() }

// Restart kills the broker if it runs, starts it on the same addresses and
// data, and waits until it listens.
func (m *Mosquitto) Restart(ctx context.Context) error { return m.server.restart(ctx) }

// Log returns what the broker has printed, over all its runs.
func (m *Mosquitto) Log() string { return m.server.log() }

// Close kills the broker and removes its data and log.
func (m *Mosquitto) Close() {
	m.Kill()
	_ = os.RemoveAll(m.dir)
}
