//go:build integration

package main

import (
	"bufio"
	"context"
	"io"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
)

func TestBridge(t *testing.T) {
	broker := testenv.NewMosquitto(t, testenv.MosquittoConfig{})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	printed, out := io.Pipe()
	go func() {
		out.CloseWithError(options{broker: mqtt.Config{URL: broker.URL(), ClientID: "bridge"}, filter: "sensors/#"}.run(ctx, out))
	}()
	lines := bufio.NewScanner(printed)
	require.True(t, lines.Scan(), lines.Err())

	for payload, want := range map[string]string{
		`{"celsius": 21.5}`: `readings: "sensors/attic" {"celsius":21.5}`,
		`{"celsius": 900}`:  `readings.dlq: "sensors/attic" "{\"celsius\": 900}" failed with "invalid value: 900 °C is out of range"`,
		"warm":              `readings.dlq: "sensors/attic" "warm" failed with "malformed payload: invalid JSON at byte 1"`,
	} {
		require.NoError(t, exec.CommandContext(ctx, "mosquitto_pub", "-L", broker.URL()+"/sensors/attic", "-q", "1", "-m", payload).Run())
		require.True(t, lines.Scan(), lines.Err())
		assert.Equal(t, want, lines.Text())
	}
	cancel()
	assert.False(t, lines.Scan())
	assert.NoError(t, lines.Err())
}
