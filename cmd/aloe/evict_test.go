package main

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamhttp"
)

// evict runs "aloe evict" with the words of line, and returns all that it writes.
func evict(t *testing.T, code int, line string) string {
	t.Helper()
	var output bytes.Buffer
	root := newRoot()
	root.SetOut(&output)
	root.SetErr(&output)
	root.SetArgs(strings.Fields("evict " + line))
	require.Equal(t, code, execute(t.Context(), root), "%s: %s", line, &output)
	return output.String()
}

func TestEvictFreesAStuckPartition(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	in := w.newTopic(1)
	for _, value := range []string{"first", "stuck", "last"} {
		require.NoError(t, w.Produce(&kafka.Record{Topic: in, Value: []byte(value)}))
	}
	cluster := kafka.Config{Brokers: w.Brokers()}
	sender, err := kafka.NewSender(cluster)
	require.NoError(t, err)
	t.Cleanup(sender.Close)
	seen := make(chan string, 10)
	supervisor, err := stream.NewSupervisor(stream.Define("pricing", 0, func(context.Context, int, *stream.Setup) (stream.Pipeline, error) {
		return kafka.Receive(cluster, kafka.Subscription{Group: testenv.Name(t, "g"), Topics: []string{in}}).
			Consume(func(ctx context.Context, r *kafka.Record) error {
				if seen <- string(r.Value); string(r.Value) == "stuck" {
					<-ctx.Done()
					return errors.New("interrupted")
				}
				return nil
			}).OnError(delegate.Production(sender.Endpoint(w.topic))), nil
	}))
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		assert.NoError(t, supervisor.Run(t.Context(), stream.WithLogger(slog.New(slog.DiscardHandler))))
	})
	t.Cleanup(running.Wait)
	control, err := streamhttp.Control(supervisor, streamhttp.BearerToken("sesame"))
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("/streams/", control)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	next := func() string {
		select {
		case value := <-seen:
			return value
		case <-time.After(time.Minute):
			return "nothing"
		}
	}
	require.Equal(t, []string{"first", "stuck"}, []string{next(), next()})

	t.Setenv("ALOE_CONTROL_URL", server.URL)
	t.Setenv("ALOE_CONTROL_TOKEN", "wrong")
	at := "pricing --topic " + in + " --partition 0 --offset "
	assert.Contains(t, evict(t, exitFailed, at+"1"), "403 Forbidden: not authorised")
	assert.Contains(t, evict(t, exitFailed, at+"2 --token-file "+writeFile(t, "sesame\n")), "404 Not Found: stream pricing: ")
	t.Setenv("ALOE_CONTROL_TOKEN", "sesame")
	assert.Contains(t, evict(t, exitFailed, at+"1 --url "+server.URL+"/elsewhere"), "check --url")
	assert.Contains(t, evict(t, exitFailed, "pricing --topic "+in), "give --partition and --offset")
	assert.Contains(t, evict(t, exitFailed, "prizing --topic "+in), `no such stream: "prizing"`)
	require.Empty(t, w.records(w.topic))

	assert.Equal(t, `Evicted the element at topic "`+in+"\" partition 0 offset 1.\n", evict(t, 0, at+"1"))
	assert.Equal(t, "last", next())
	letters := w.records(w.topic)
	require.Len(t, letters, 1)
	assert.Equal(t, "stuck", string(letters[0].Value))
}

func TestEvictContactsOnlyTheAddressThatItIsGiven(t *testing.T) {
	var requests atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	t.Cleanup(other.Close)
	redirecting := httptest.NewServer(http.RedirectHandler(other.URL, http.StatusTemporaryRedirect))
	t.Cleanup(redirecting.Close)
	t.Setenv("ALOE_CONTROL_URL", "")
	t.Setenv("ALOE_CONTROL_TOKEN", "sesame")
	assert.Contains(t, evict(t, exitFailed, "pricing --topic a --url "+redirecting.URL), "307")

	for line, want := range map[string]string{
		"pricing --topic a": "must give the service's address",
		"pricing --topic a --url " + other.Listener.Addr().String():                       "must give the service's address",
		"pricing --topic a --url " + strings.Replace(other.URL, "//", "//me:hunter2@", 1): "no user, password or query",
		"pricing --topic a --partition 1 --url " + other.URL:                              "offset",
		"pricing --topic a --partition -1 --offset 1 --url " + other.URL:                  "from 0 up",
		"pricing --topic a --token sesame --url " + other.URL:                             "unknown flag",
		".. --topic a --url " + other.URL:                                                 "not the name of a stream",
	} {
		output := evict(t, exitUsage, line)
		assert.Contains(t, output, want)
		assert.NotContains(t, output, "hunter2")
	}
	t.Setenv("ALOE_CONTROL_TOKEN", "")
	assert.Contains(t, evict(t, exitUsage, "pricing --topic a --url "+other.URL), "there is no token")
	assert.Zero(t, requests.Load())
}
