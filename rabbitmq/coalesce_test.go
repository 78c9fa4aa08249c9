package rabbitmq

import (
	"io"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCoalesce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := coalesce(near)
		for _, text := range []string{"a", "b", "c", "d"} { // Nobody reads yet.
			_, err := io.WriteString(conn, text)
			require.NoError(t, err)
			synctest.Wait()
		}
		for _, want := range []string{"a", "bcd"} {
			got := make([]byte, 10)
			n, _ := far.Read(got)
			assert.Equal(t, want, string(got[:n]))
		}
		require.NoError(t, far.Close())
		_, _ = io.WriteString(conn, "lost")
		synctest.Wait()
		_, err := io.WriteString(conn, "refused")
		assert.ErrorIs(t, err, io.ErrClosedPipe)
	})
}
