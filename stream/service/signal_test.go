//go:build unix

package service_test

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream/service"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestASignalDrains(t *testing.T) {
	r := start(t, service.Config{})
	require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGINT))
	r.awaitDrain()
	r.release()
	require.NoError(t, <-r.done)
	streamtest.AssertAcked(t, r.source)
}

func TestASecondSignalDoesNotWaitForTheDrain(t *testing.T) {
	r := start(t, service.Config{})
	require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
	r.awaitDrain()
	time.Sleep(time.Second) // a signal that comes sooner counts as the first
	require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
	require.ErrorIs(t, <-r.done, service.ErrSecondSignal)
}
