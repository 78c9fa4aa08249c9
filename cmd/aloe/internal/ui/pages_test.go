package ui

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/dlq/directory"
)

const listedKeys = "tbody .key"

func TestTheOverviewLeadsToTheLettersOfACauseAndOfABar(t *testing.T) {
	s := newSite(t).start()
	assert.Equal(t, "Nothing is open", s.get("").text(".empty h2"))
	early := s.dead("early", "1", "timeout after 5s")
	early.Timestamp = time.Now().Add(-10 * time.Hour)
	s.put(early, s.dead("late", "2", "timeout after 30s"), s.dead("other", "3", "timeout after 30s, twice"), s.dead("closed", "4", "test order"))
	s.get("plan/dismiss?error=test").carryOut("")

	d := s.get("")
	assert.Equal(t, []string{"3", "0", "1"}, d.texts("#open b, #replayed b, #dismissed b"))
	assert.Equal(t, []string{"2", "1"}, d.texts(".causes b"))
	assert.Equal(t, []string{"late", "early"}, d.follow(".causes .subject").texts(listedKeys))
	assert.Equal(t, []string{"early"}, d.follow(".chart a").texts(listedKeys))
	assert.Equal(t, []string{"closed"}, d.follow("#dismissed").texts(listedKeys))
	assert.Equal(t, []string{"other", "late", "early"}, d.follow(".causes .subject").follow("a.chip").texts(listedKeys))
}

func TestSearchTakesWhatTheFlagsTake(t *testing.T) {
	s := newSite(t).start()
	s.put(s.dead("a", `{"customer":{"id":42}}`, "timeout", "tenant", "acme"), s.dead("\x00\xff", `{"customer":{"id":7}}`, "refused"))
	d := s.get("letters")
	require.Equal(t, []string{`\x00\xff`, "a"}, d.texts(listedKeys))
	for _, typed := range [][]string{{"error", "TIMEOUT"}, {"value", `"id":42`}, {"key", "a"}, {"field", "customer.id=42"}, {"header", "tenant=acme"}, {"offset", "-0"}} {
		found := d.submit("[role=search]", typed...)
		assert.Equal(t, []string{"a"}, found.texts(listedKeys), typed)
		assert.Equal(t, []string{"a"}, found.submit("[role=search]").texts(listedKeys), "the form has kept %s", typed)
	}
	assert.Equal(t, []string{`\x00\xff`}, d.submit("[role=search]", "key", `\x00\xff`).texts(listedKeys))
	assert.Equal(t, "No open letter matches", d.submit("[role=search]", "since", "1m").text(".empty h2"))
	assert.Equal(t, []string{"a"}, d.submit("[role=search]", "key", "a ", "error", "\ttimeout").follow("#trimmed").texts(listedKeys))

	for want, typed := range map[string][]string{
		`Since: "1M" may mean months`: {"since", "1M"},
		"one offset or one range":     {"offset", "1 2"},
		"has no partition 9":          {"partition", "9"},
	} {
		refused := d.submit("[role=search]", typed...)
		assert.Equal(t, http.StatusBadRequest, refused.status)
		assert.Contains(t, refused.text("main [role=alert]"), want)
		assert.Equal(t, typed[1], refused.Find("[name="+typed[0]+"]").AttrOr("value", ""))
	}
}

func TestLettersArePagedNewestFirst(t *testing.T) {
	s := newSite(t).start()
	s.putNumbered(pageLetters+2, "timeout")
	first := s.get("letters?error=timeout")
	require.Len(t, first.texts(listedKeys), pageLetters)
	assert.Equal(t, fmt.Sprint("key-", pageLetters+1), first.texts(listedKeys)[0])
	s.putNumbered(1, "timeout")
	second := first.follow("[rel=next]")
	assert.Equal(t, []string{"key-1", "key-0"}, second.texts(listedKeys))
	assert.Zero(t, second.Find("[rel=next]").Length())
}

func TestALettersPage(t *testing.T) {
	s := newSite(t).start()
	s.put(s.dead("\x00\x01id", `{"item":"fern","n":12345678901234567890}`, "timeout\nat line 2", "trace", "abc"))
	d := s.get("letters").follow("tbody a")
	assert.Equal(t, "{\n  \"item\": \"fern\",\n  \"n\": 12345678901234567890\n}", d.Find("#value pre").Text()) //nolint:testifylint // the layout matters
	assert.Equal(t, "00000000 00 01 69 64 |..id|", d.text("#key pre"))
	assert.Equal(t, "timeout\nat line 2", d.Find("#failure pre").Text())
	assert.Equal(t, []string{"trace", "abc"}, d.texts("#headers > div dt, #headers > div dd"))
	assert.Contains(t, d.text("#headers details"), "x-source-topic")
	for _, address := range []string{"letters/0:1", "letters/one", "letters/0:0/nothing", "nothing"} {
		assert.Equal(t, http.StatusNotFound, s.request(http.MethodGet, address, nil).status, address)
	}
}

func TestHistoryLinksALetterThatDiedAgain(t *testing.T) {
	s := newSite(t).start()
	s.putNumbered(1, "timeout")
	s.get("letters/0:0").follow("[data-key=r]").carryOut("the fix is out")
	again := s.dead("key-0", "0", "still a timeout")
	again.Headers = append(s.records(s.source)[0].Headers, again.Headers...)
	s.put(again)

	second := s.get("letters/0:1")
	assert.Contains(t, second.text("#history"), "Died as letter 0:0, and was replayed")
	first := second.follow("#history li a").follow("#history footer a")
	assert.Contains(t, first.text("#history"), "the fix is out")
	assert.Contains(t, first.text("#history"), "Died again as letter 0:1 open")
}

func TestALargePayloadIsCutAndCanBeDownloaded(t *testing.T) {
	for _, text := range []string{strings.Repeat("é", 1<<20), strings.Repeat("\x00", 1<<20), strings.Repeat("[", 9000) + strings.Repeat(`"x",`, 1<<18) + "1" + strings.Repeat("]", 9000)} {
		p, size := newPayload([]byte(text), nil), 0
		for _, part := range p.Parts {
			size += len(part.Text)
		}
		assert.True(t, p.Cut)
		assert.LessOrEqual(t, size, maxShownText)
	}
}

func TestADirectoryNeedsNoKafka(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dead")
	endpoint, stored := directory.New(path), make(chan error, 1)
	require.NoError(t, endpoint.Check(t.Context()))
	endpoint.Send(t.Context(), alo.Message{Headers: []alo.Header{{Key: "x-source-topic", Value: []byte("orders")}}}, func(err error) { stored <- err })
	require.NoError(t, <-stored)
	queue, err := dlq.OpenDirectory(path)
	require.NoError(t, err)
	s := (&site{t: t, Server: New(Config{Name: path, Queue: queue})}).start()
	assert.Contains(t, s.get("plan/replay").text("#plan"), "Start aloe ui with --brokers")
	assert.Equal(t, "Dismissed 1 letter", s.get("plan/dismiss").carryOut("").text("h1"))
	assert.Equal(t, "Nothing is open", s.get("").text(".empty h2"))
}

func TestASlowReadShowsItsProgressAndEndsWithItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Queue: new(dlq.Queue)})
		ctx, leave := context.WithTimeout(t.Context(), time.Second)
		defer leave()
		w := httptest.NewRecorder()
		s.pageHandler(func(p *page) error {
			_, err := read(p, func(q *dlq.Queue) (int, error) {
				q.OnProgress(2, 5)
				<-p.ctx().Done()
				return 0, p.ctx().Err()
			})
			return err
		}).ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		assert.True(t, w.Flushed)
		assert.Equal(t, 3, strings.Count(w.Body.String(), "Reading the queue… 40%"))
		assert.Equal(t, 1, strings.Count(w.Body.String(), "<main"))
	})
}

func TestASlowSummaryIsKeptUntilAJobEnds(t *testing.T) {
	s := newSite(t).start()
	s.putNumbered(2, "timeout")
	slow := func() {
		s.summaries.put("", summary{dlq.Summary{States: dlq.StateCounts{Open: 99}}, time.Now()})
	}
	slow()
	d := s.get("")
	assert.Equal(t, "99", d.text("#open b"))
	assert.Equal(t, "2", s.get("?error=timeout").text("#open b"))
	assert.Equal(t, "2", d.follow("a:contains(again)").text("#open b"))
	assert.Equal(t, "2", s.get("").text("#open b"))
	slow()
	s.get("plan/dismiss?letter=0:0").carryOut("")
	assert.Equal(t, "1", s.get("").text("#open b"))
}

func TestAChartIsPaddedUpToNowAndKeepsSmallBarsVisible(t *testing.T) {
	at := func(hour int) time.Time { return time.Date(2026, 3, 1, hour, 0, 0, 0, time.UTC) }
	c := newChart([]dlq.Bucket{{Start: at(20), End: at(21), Letters: 700_001}, {Start: at(21), End: at(22), Letters: 1}}, at(23).Add(time.Minute))
	require.Len(t, c.Bars, chartBars)
	assert.Equal(t, []time.Time{at(0), at(24)}, []time.Time{c.Bars[0].Start, c.Bars[23].End})
	assert.Equal(t, []gridLine{{0, 800_000}, {50, 400_000}, {100, 0}}, c.Lines)
	assert.Equal(t, "20:00 87.50% 1.50% 0.00%", fmt.Sprint(c.Bars[20].Tick, " ", c.Bars[20].Height, c.Bars[21].Height, c.Bars[22].Height))
}
