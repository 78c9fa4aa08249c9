package ui

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAStuckElementIsShownAndEvicted(t *testing.T) {
	s := newSite(t)
	s.produce("first", "stuck", "last")
	process := s.startService()
	s.start(watching(process.client))
	d := s.await("service", "main:has(.findings a):has(.lanes)")
	assert.Contains(t, d.text(".findings"), s.source+"/0:1")
	assert.Contains(t, d.text(".findings"), "the <b>price</b> service is down")
	s.await("service", `.lag:contains("2")`)

	confirm := d.follow(".findings a")
	require.Empty(t, s.records(s.topic))
	assert.Equal(t, "The element is evicted.", confirm.submit("main form").text("[role=status]"))
	assert.Equal(t, []string{"first", "last"}, []string{process.next(), process.next()})
	assert.Equal(t, "stuck", s.get("letters").follow("tbody a").text("#value pre"))
	assert.Contains(t, confirm.submit("main form").text("main > .error:not([hidden])"), "Could not evict: 404")
}

func TestPauseAndResume(t *testing.T) {
	s := newSite(t)
	client := s.startService().client
	s.start(watching(client), func(c *Config) { c.Queue = nil })
	d := s.await("", ".lanes").submit("main form")
	assert.Equal(t, "paused", d.text("main .badge"))
	assert.Equal(t, "resume", d.text("main button"))
	assert.Equal(t, "pause", d.submit("main form").text("main button"))

	address := "http://" + client.Host()
	s.start(watching(newClient(t, address, "wrong")))
	assert.Contains(t, s.get("service").submit("main form").text("main"), "Could not pause: 403 Forbidden: not authorised")
	s.start(watching(newClient(t, address, "")))
	d = s.get("service")
	assert.Contains(t, d.text("main"), "ALOE_CONTROL_TOKEN")
	assert.Zero(t, d.Find("main form").Length())
}

func TestEachProcessHasItsOwnAnswer(t *testing.T) {
	serve := func(paths map[string]string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "Bearer secret", r.Header.Get("Authorization"))
			body, ok := paths[r.URL.Path]
			if !ok {
				http.NotFound(w, r)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write([]byte(body))
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	const streams = `[{"name":"a","state":"running","copies":[{"lanes":[{"topic":"t","lag":1200}]},{"lanes":[{"topic":"u","lag":34},{"topic":"v"}]}]}]`
	s := (&site{t: t, Server: New(Config{})}).start(watching(
		newClient(t, serve(map[string]string{"/ops/streams": streams, "/ops/healthz": `{"streams":[{"name":"a","health":"stalled","findings":[{"kind":"new"}]}]}`})+"/ops/streams/", "secret"),
		newClient(t, serve(map[string]string{"/streams": streams}), "secret"),
		newClient(t, serve(map[string]string{"/streams": `"other"`}), "secret"),
	))
	d := s.get("service")
	assert.Equal(t, []string{"1,234", "1,234"}, d.texts(".lag"))
	assert.Equal(t, []string{"stalled", "new"}, d.texts("main .badge, .findings h3"))
	problems := d.texts("#service > .error")
	require.Len(t, problems, 2)
	assert.Contains(t, problems[0], "/healthz answered 404")
	assert.Contains(t, problems[1], "/streams answered, but not as a service does")
}
