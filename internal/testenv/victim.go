package testenv

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Victim is a child process that runs one test of the same binary, and is there to be killed.
type Victim struct {
	// Lines yields what the victim writes to [VictimPipe]. It ends when the victim has, after the
	// lines that were left in the pipe.
	Lines *bufio.Scanner
	// Kill sends SIGKILL. It may be called again.
	Kill func()
}

// StartVictim runs the named test in a child process, with further environment variables. The
// child's output goes to the log of t, and it is killed when t ends.
func StartVictim(t testing.TB, test string, env ...string) Victim {
	t.Helper()
	read, write, err := os.Pipe()
	require.NoError(t, err)
	defer write.Close()
	ctx, kill := context.WithCancel(t.Context())
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(test), "/", "$/^") + "$"
	child := exec.CommandContext(ctx, os.Args[0], "-test.run="+pattern)
	child.Env, child.ExtraFiles = append(os.Environ(), env...), []*os.File{write}
	child.Stdout = t.Output()
	child.Stderr = child.Stdout
	require.NoError(t, child.Start())
	t.Cleanup(func() { _, _ = child.Wait(), read.Close() })
	return Victim{bufio.NewScanner(read), kill}
}

// VictimPipe returns a victim's end of [Victim.Lines]. Call it once.
func VictimPipe() *os.File { return os.NewFile(3, "parent") }
