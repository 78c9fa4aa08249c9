package ui

import (
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/dlq"
)

func TestEveryRequestNeedsTheToken(t *testing.T) {
	s := newSite(t).start()
	origin := strings.TrimSuffix(s.address, s.Path())
	for _, path := range []string{"/", "/letters", "/assets/app.css", "//", "/" + s.token[1:] + "/", "/" + s.token + "x/", New(Config{}).Path()} {
		d := s.request(http.MethodGet, origin+path, nil)
		assert.Equal(t, http.StatusForbidden, d.status, path)
		assert.NotContains(t, d.body, s.token)
	}
	assert.Equal(t, "Overview", s.get(origin+"/"+s.token).text("h1"))
	assert.Contains(t, s.get("assets/app.css").header.Get("Content-Type"), "text/css")
}

func TestOtherHostsAndOriginsAreRefused(t *testing.T) {
	s := newSite(t).start()
	s.putNumbered(1, "timeout")
	start, _ := s.get("plan/replay").Find("form.start").Attr("action")
	for _, headers := range [][]string{
		{"Host", "evil.example"},
		{"Host", "127.0.0.1.evil.example:80"},
		{"Origin", "http://evil.example"},
		{"Origin", "http://127.0.0.1:1"},
		{"Origin", "null"},
		{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "empty"},
		{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "iframe"},
	} {
		assert.Equal(t, http.StatusForbidden, s.request(http.MethodGet, "letters", nil, headers...).status, headers)
		assert.Equal(t, http.StatusForbidden, s.request(http.MethodPost, start, nil, headers...).status, headers)
	}
	linked := []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}
	assert.Equal(t, http.StatusForbidden, s.request(http.MethodPost, start, nil, linked...).status)
	assert.Equal(t, http.StatusNotFound, s.request(http.MethodGet, start, nil).status)
	assert.Empty(t, s.jobs.started())

	for _, headers := range [][]string{linked, {"Host", "localhost:9000", "Origin", "http://localhost:9000"}, {"Host", "[::1]:9000"}} {
		assert.Equal(t, http.StatusOK, s.request(http.MethodGet, "letters", nil, headers...).status, headers)
	}
}

func TestReadOnlyModeShowsAllAndChangesNothing(t *testing.T) {
	s := newSite(t)
	s.putNumbered(1, "timeout")
	s.start(readOnly, watching(s.startService().client))
	s.await("service", ".lanes")
	for _, address := range []string{"", "letters", "letters/0:0", "plan/replay", "plan/dismiss", "service"} {
		d := s.get(address)
		assert.Equal(t, "Read-only", d.text("header .badge:contains(Read)"))
		assert.Zero(t, d.Find(`form[method=post], a[href^="plan/"], a[href$="/edit"], [name=letter]`).Length(), address)
	}
	for _, address := range []string{"jobs/x/start", "letters/0:0/edit", "service/pause"} {
		d := s.request(http.MethodPost, address, url.Values{"process": {"0"}, "stream": {"pricing"}})
		assert.Equal(t, http.StatusForbidden, d.status, address)
	}
	assert.Equal(t, dlq.StateCounts{Open: 1}, s.states())
	assert.NotContains(t, s.get("service").text("main"), "paused")
}

// hostile would run, break out of an attribute or a text area, or reorder its line, if a page took it for more than text.
const hostile = `"'></textarea></pre></title><script>document.title="run"</script><img src=x class=injected>` + "\u202e\x1b[2J"

func TestUsersTextStaysText(t *testing.T) {
	s := newSite(t).start()
	s.put(s.dead(hostile, hostile, hostile, hostile, hostile, "x-failure-reason", hostile))
	job := s.get(link("plan/dismiss", url.Values{"error": {hostile}})).carryOut(hostile)
	search := url.Values{"state": {"all"}, "value": {hostile}, "reason": {hostile}}
	for i, d := range []document{
		job, s.get("jobs"), s.get(link("", search)), s.get(link("letters", search)), s.get(link("plan/replay", search)),
		s.get("letters/0:0"), s.get("letters/0:0/edit"),
		s.request(http.MethodGet, link("letters", url.Values{"since": {hostile}}), nil),
		s.request(http.MethodGet, "letters/"+url.PathEscape(hostile), nil),
	} {
		assert.Equal(t, 1, d.Find("script").Length(), i)
		assert.Zero(t, d.Find(".injected").Length(), i)
		d.Find("textarea").Remove() // which holds the very text, to be sent again
		assert.Contains(t, d.text("main"), "</textarea></pre></title><script>", i)
		assert.NotContains(t, d.Text(), "\u202e", i)
		assert.Contains(t, d.header.Get("Content-Security-Policy"), "default-src 'none'")
	}
	download := s.get("letters/0:0/value")
	assert.Equal(t, hostile, download.body)
	assert.Equal(t, "application/octet-stream", download.header.Get("Content-Type"))
	assert.Equal(t, "attachment; filename=letter-0-0.value", download.header.Get("Content-Disposition"))
}

func TestNothingIsLoadedFromOutside(t *testing.T) {
	require.NoError(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := files.ReadFile(name)
		assert.NotRegexp(t, `://|["'(]//|@import`, strings.ReplaceAll(string(text), `xmlns="http://www.w3.org/2000/svg"`, ""), name)
		return err
	}))
}
