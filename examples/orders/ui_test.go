//go:build integration

package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This needs only Go, but it links the command aloe, which takes too long for the quick tests.
func TestUIShowsTheDeadLettersAndTheService(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, out := io.Pipe()
	go func() { out.CloseWithError(options{topic: "orders", group: "pricing", ui: true}.run(ctx, out)) }()

	lines, address := bufio.NewScanner(printed), ""
	for address == "" && lines.Scan() {
		address = regexp.MustCompile(`http://\S+`).FindString(lines.Text())
	}
	require.NotEmpty(t, address, lines.Err())
	for page, want := range map[string]string{"": "we do not sell", "service": `value="pricing"`} {
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(address + page)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Contains(t, string(body), want)
	}

	stop()
	_, err := io.ReadAll(printed)
	assert.NoError(t, err)
}
