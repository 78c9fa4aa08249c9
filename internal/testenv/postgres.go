package testenv

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// PostgresEnv names the variable that holds the path of the program postgres. The default is the
// one on PATH, or else Debian's. initdb and createdb are looked for beside it.
const PostgresEnv = "ALOE_POSTGRES"

// Postgres is a running PostgreSQL server that lets any user in without a password.
type Postgres struct {
	// Addr is the listener as host:port.
	Addr string

	bin, dir string
	server   server
}

// NewPostgres is [StartPostgres] for a test. It closes the server when the test ends, and shows
// the end of its log if the test failed.
func NewPostgres(t testing.TB) *Postgres {
	t.Helper()
	p, err := StartPostgres(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("PostgreSQL's log ends:\n%s", tail(p.server.log()))
		}
		p.Close()
	})
	return p
}

// StartPostgres starts a server, and returns once it takes connections. That takes about a second,
// so tests should share one, each with a [Postgres.NewDatabase]. The context bounds the start only;
// the caller must close the server.
func StartPostgres(ctx context.Context) (_ *Postgres, err error) {
	p := new(Postgres)
	if p.bin, err = postgresDir(); err != nil {
		return nil, err
	}
	if p.Addr, err = FreeAddr(); err != nil {
		return nil, err
	}
	if p.dir, err = os.MkdirTemp("", "aloe-postgres-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	user, err := unprivileged(p.dir)
	if err != nil {
		return nil, err
	}
	data := filepath.Join(p.dir, "data")
	initdb := append(user, filepath.Join(p.bin, "initdb"), "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	if _, err := run(ctx, initdb...); err != nil {
		return nil, err
	}
	p.server.name, p.server.logFile = "PostgreSQL", filepath.Join(p.dir, "log")
	// Without fsync, what is committed still survives the end of the server's processes.
	p.server.command = append(user, filepath.Join(p.bin, "postgres"), "-D", data, "-h", loopback, "-p", p.port(), "-k", "",
		"-c", "fsync=off", "-c", "deadlock_timeout=100ms")
	p.server.ready = func(output string) bool { return strings.Contains(output, "ready to accept connections") }
	return p, p.server.restart(ctx)
}

func postgresDir() (string, error) {
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	candidates := append([]string{"postgres"}, debian...)
	if given := os.Getenv(PostgresEnv); given != "" {
		candidates = []string{given}
	}
	for _, candidate := range candidates {
		if binary, err := exec.LookPath(candidate); err == nil {
			binary, err = filepath.EvalSymlinks(binary)
			return filepath.Dir(binary), err
		}
	}
	return "", fmt.Errorf("cannot find %s; install PostgreSQL or set %s", candidates[0], PostgresEnv)
}

// unprivileged returns the start of a command that runs a program as an ordinary user, who is given
// dir. PostgreSQL refuses to run as root.
func unprivileged(dir string) ([]string, error) {
	const nobody = 65534
	if os.Geteuid() != 0 {
		return nil, nil
	}
	id := fmt.Sprint(nobody)
	return []string{"setpriv", "--reuid", id, "--regid", id, "--clear-groups", "--pdeathsig", "keep"}, os.Chown(dir, nobody, nobody)
}

func (p *Postgres) port() string { return strings.TrimPrefix(p.Addr, loopback+":") }

// NewDatabase creates an empty database, and returns its URL for the superuser postgres.
func (p *Postgres) NewDatabase(t testing.TB) string {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	_, err := run(t.Context(), filepath.Join(p.bin, "createdb"), "-h", loopback, "-p", p.port(), "-U", "postgres", name)
	require.NoError(t, err)
	return "postgres://postgres@" + p.Addr + "/" + name + "?sslmode=disable"
}

// Crash ends the server at once, as a failure would. It recovers at [Postgres.Restart].
func (p *Postgres) Crash() {
	// Unlike a kill, this signal also ends the server's other processes and frees their shared memory.
	<-p.server.signal(syscall.SIGQUIT)
}

// Restart crashes the server if it runs, and starts it again with its data and on its port.
func (p *Postgres) Restart(ctx context.Context) error {
	p.Crash()
	return p.server.restart(ctx)
}

// Close ends the server, and removes its data.
func (p *Postgres) Close() {
	p.Crash()
	_ = os.RemoveAll(p.dir)
}
