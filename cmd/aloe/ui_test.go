package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
)

func TestUIServesOnLoopbackUntilItIsInterrupted(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	require.NoError(t, w.Produce(w.letter("orders", 1, "out of ferns")))
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	printed, out := io.Pipe()
	root, code := newRoot(), make(chan int, 1)
	root.SetOut(out)
	root.SetArgs([]string{"ui", w.topic, "--read-only"})
	go func() {
		code <- execute(ctx, root)
		out.Close()
	}()
	var address string
	for lines := bufio.NewScanner(printed); !strings.HasPrefix(address, "http") && lines.Scan(); {
		address = strings.TrimSpace(lines.Text())
	}
	require.Regexp(t, `^http://127\.0\.0\.1:\d+/[A-Z2-7]{26}/$`, address)

	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(address)
	require.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Contains(t, string(page), "out of ferns")
	assert.Contains(t, string(page), "Read-only")
	interrupt()
	assert.Zero(t, <-code)
}

func TestUIRefusesWhatItCannotShow(t *testing.T) {
	w := &world{t: t}
	t.Setenv("ALOE_CONTROL_URL", "")
	taken := httptest.NewServer(http.NotFoundHandler())
	defer taken.Close()
	_, port, _ := net.SplitHostPort(taken.Listener.Addr().String())
	assert.Contains(t, w.aloe(exitUsage, "ui"), "or give --service")
	assert.Contains(t, w.aloe(exitUsage, "ui", t.TempDir()+"/missing"), "there is no directory")
	assert.Contains(t, w.aloe(exitUsage, "ui", "--service", taken.Listener.Addr().String()), "must give the service's address")
	assert.Contains(t, w.aloe(exitFailed, "ui", "--service", taken.URL, "--port", port), "127.0.0.1:"+port)
}
