//go:build unix

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const asProgram = "SERVICE_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func program(t *testing.T, env ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], "-listen", "127.0.0.1:0")
	cmd.Env = append(append(os.Environ(), asProgram+"=1"), env...)
	return cmd
}

func TestServesThenDrainsOnSIGTERM(t *testing.T) {
	cmd := program(t, "SERVICE_CONTROL_TOKEN=sesame")
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	log := bufio.NewReader(stderr)
	first, err := log.ReadString('\n')
	require.NoError(t, err)
	_, address, found := strings.Cut(strings.TrimSpace(first), "address=")
	require.True(t, found, first)
	rest := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(log)
		rest <- text
	}()

	request := func(method, path, token string) (int, string) {
		r, err := http.NewRequestWithContext(t.Context(), method, "http://"+address+path, nil)
		require.NoError(t, err)
		r.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(r)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(body)
	}
	for _, pattern := range []string{
		`aloe_outcomes_total{aloe_outcome="processed",aloe_stream="shipping".*} [1-9]`,
		`aloe_outcomes_total{aloe_fault="message",aloe_outcome="moved",aloe_step=".*price.*",aloe_stream="pricing".*} [1-9]`,
		`aloe_definition_state{aloe_state="running",aloe_stream="pricing"} 1`,
		`messaging_client_sent_messages_total{.*"orders.priced".*} [1-9]`,
		`messaging_process_duration_seconds_count{.*} [1-9]`,
		`aloe_lag{.*} \d`,
	} {
		for wanted := regexp.MustCompile(pattern); ; <-time.After(50 * time.Millisecond) { // the program's deadline ends this
			if _, metrics := request(http.MethodGet, "/metrics", ""); wanted.MatchString(metrics) {
				break
			}
		}
	}
	code, body := request(http.MethodGet, "/healthz", "")
	assert.Equal(t, http.StatusOK, code, body)

	code, _ = request(http.MethodPost, "/streams/pricing/pause", "wrong")
	assert.Equal(t, http.StatusForbidden, code)
	code, _ = request(http.MethodPost, "/streams/shipping/pause", "sesame")
	assert.Equal(t, http.StatusOK, code)
	type view struct{ Name, State string }
	var views []view
	_, body = request(http.MethodGet, "/streams", "")
	require.NoError(t, json.Unmarshal([]byte(body), &views))
	assert.Equal(t, []view{{"pricing", "running"}, {"shipping", "paused"}}, views)

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	text := string(<-rest)
	require.NoError(t, cmd.Wait(), text)
	assert.Equal(t, 2, strings.Count(text, "INFO the stream has stopped"), text)
}

func TestReportsAllMistakesInItsConfig(t *testing.T) {
	output, err := program(t, "SERVICE_PRICING_COPIES=two", "SERVICE_PRICING_UNIT_CENTS=-1").CombinedOutput()
	require.EqualError(t, err, "exit status 1")
	assert.Contains(t, string(output), "SERVICE_PRICING_COPIES")
	assert.Contains(t, string(output), "UNIT_CENTS is negative")
}
