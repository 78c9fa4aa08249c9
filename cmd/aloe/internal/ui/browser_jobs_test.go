//go:build integration

package ui

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

// TestInChromium does what somebody on call does, in one browser.
func TestInChromium(t *testing.T) {
	browser := startChromium(t)
	for name, test := range map[string]func(*testing.T, func(*site) tab){
		"a night's letters":    workThroughANight,
		"by keyboard":          workByKeyboard,
		"stop a replay":        stopAReplay,
		"edit awkward bytes":   editAwkwardBytes,
		"hostile text":         showHostileText,
		"a slow page":          waitForASlowPage,
		"themes":               switchThemes,
		"pause, resume, evict": tendAService,
	} {
		t.Run(name, func(t *testing.T) { test(t, func(s *site) tab { return openTab(t, browser, s) }) })
	}
}

// putANight adds the letters of a night: a trickle of bad orders, and a flood while a service timed out.
func (s *site) putANight() {
	random, now := rand.New(rand.NewPCG(1, 2)), time.Now()
	var records []*kgo.Record
	add := func(n int, minutesAgo func() float64, reason string, message func() string) {
		for range n {
			id := fmt.Sprint("order-", 40000+random.IntN(9999))
			value := fmt.Sprintf(`{"id":%q,"customer":{"id":%d,"country":"NL"},"items":[{"sku":"fern","quantity":2}],"gift":false}`, id, random.IntN(900))
			r := s.dead(id, value, message(), "traceparent", fmt.Sprintf("00-%016x%016x-%016x-01", random.Uint64(), random.Uint64(), random.Uint64()),
				"tenant", "acme", "x-failure-reason", reason)
			r.Timestamp = now.Add(-time.Duration(max(minutesAgo(), 3) * float64(time.Minute)))
			records = append(records, r)
		}
	}
	trickle, flood := func() float64 { return 660 * random.Float64() }, func() float64 { return 170 + 38*random.NormFloat64() }
	add(842, flood, "*url.Error in price", func() string {
		return fmt.Sprintf(`Post "http://tax.internal/v2/quotes/%d": context deadline exceeded`, random.IntN(99999))
	})
	add(236, trickle, "*codec.InvalidError in decode", func() string { return `invalid value: we do not sell "triffid"` })
	add(97, trickle, "*codec.MalformedError in decode", func() string { return "malformed payload: unexpected end of JSON input" })
	add(41, flood, "*pgconn.PgError in save", func() string { return "ERROR: deadlock detected (SQLSTATE 40P01)" })
	add(64, trickle, "test order in price", func() string { return "test order" })
	slices.SortFunc(records, func(a, b *kgo.Record) int { return a.Timestamp.Compare(b.Timestamp) })
	s.put(records...)
}

func workThroughANight(t *testing.T, open func(*site) tab) {
	s := siteOn(t, kafkatest.New(t), "orders.dlq", "orders").start() // an embedded cluster, for plain names in the pictures
	s.putANight()
	b := open(s)
	b.open("")
	b.load(click(".causes li:nth-child(4) [data-key=d]"))
	b.look("plan-dismiss")
	b.do(chromedp.SendKeys(chromedp.CSS("[name=note]"), "only tests"))
	b.load(click("#start"))
	b.waitFor("#result")
	assert.Equal(t, "Dismissed 64 letters", b.shown("h1"))

	b.open("plan/replay?error=triffid&until=8h")
	b.load(click("#start"))
	b.waitFor("#result")
	b.load(click("#result .primary"))
	b.look("overview")
	b.load(click(".causes .subject"))
	b.look("letters")
	b.load(click("tbody a"))
	b.look("letter")

	b.load(click("[data-key=e]"))
	b.look("edit")
	b.do(chromedp.SetValue(chromedp.CSS("textarea[name=value]"), `{"edited":true}`))
	b.load(click("#review"))
	b.look("edit-plan")
	b.do(chromedp.SendKeys(chromedp.CSS("textarea[name=key]"), "x"))
	assert.True(t, evaluate[bool](b, "start.disabled"), "the plan is not for what the form now holds")
	b.load(click("#review"))
	b.load(click("#start"))
	b.waitFor("#result")
	assert.Contains(t, s.replayed(), `{"edited":true}`)

	b.open("plan/replay?rate=0")
	b.look("plan-replay")
	b.load(click("#start"))
	b.waitFor("#result")
	b.look("job-done")
	b.open("jobs")
	b.look("activity")
	b.open("")
	b.look("overview-empty")
	assert.Equal(t, "Nothing is open", b.shown(".empty h2"))
	assert.Len(t, s.replayed(), 1216)
	assert.Equal(t, dlq.StateCounts{Replayed: 1216, Dismissed: 64}, s.states())
	b.open("letters?state=all&since=12h")
	b.do(click("summary"), click("#tick-all"))
	assert.Equal(t, "50 ticked", b.shown("h2.for-ticked"))
	b.look("letters-ticked")
	b.open("letters/0:0?related=on")
	b.look("letter-closed")
}

func workByKeyboard(t *testing.T, open func(*site) tab) {
	s := newSite(t).start()
	s.putNumbered(4, "road blocked")
	s.putNumbered(1, "timeout")
	b := open(s)
	b.open("")
	b.do(press("?"))
	assert.True(t, evaluate[bool](b, "keys.checkVisibility()"))
	b.look("keys")
	b.do(press(kb.Escape))
	b.load(press("l"))
	b.do(press("/road")) // whose letters are all keys of their own, outside a field
	b.load(press(kb.Enter))
	b.do(press("jxjjjkx"))
	b.load(press("r"))
	assert.Equal(t, "Would send 2 letters", b.shown("#plan h2"))
	for tabs := 0; evaluate[string](b, "document.activeElement.id") != "start"; tabs++ {
		require.Less(t, tabs, 20)
		b.do(press(kb.Tab))
	}
	b.load(press(kb.Enter))
	b.waitFor("#result")
	assert.Equal(t, []string{"1", "3"}, s.replayed())

	b.load(press("o"))
	b.do(press("jj"))
	b.load(press("d"))
	assert.Equal(t, "Would dismiss 1 letter", b.shown("#plan h2"))
}

func stopAReplay(t *testing.T, open func(*site) tab) {
	s := newSite(t).start()
	s.putNumbered(2000, "timeout")
	b := open(s)
	b.open("plan/replay?rate=10")
	b.load(click("#start"))
	b.do(chromedp.Focus(chromedp.ID("stop")))
	before := evaluate[int](b, `document.querySelector("progress").value`)
	b.waitFor(fmt.Sprintf(`progress:not([value="%d"])`, before))
	b.look("job-running")
	b.load(press(kb.Enter)) // the button has kept the focus while the page changed
	b.waitFor("#result")
	b.look("job-stopped")
	sent := len(s.replayed())
	assert.Equal(t, fmt.Sprintf("Replayed %d of 2,000 letters", sent), b.shown("h1"))
	assert.EqualValues(t, 2000-sent, s.states().Open)
}

func editAwkwardBytes(t *testing.T, open func(*site) tab) {
	s := newSite(t).start()
	s.putAwkward()
	b := open(s)
	for i := range awkward {
		b.open(fmt.Sprintf("letters/0:%d/edit", i))
		b.load(click("#review"))
		require.Equal(t, "You have changed nothing.", b.shown("#changes"), "%q", awkward[i])
		b.load(click("#start"))
		s.jobs.running.Wait()
	}
	s.requireAwkwardReplayed()
}

func showHostileText(t *testing.T, open func(*site) tab) {
	s := newSite(t).start()
	long := hostile + strings.Repeat("W", 400)
	s.put(s.dead(long, long, long, long, long, "x-failure-reason", long))
	b := open(s)
	for name, address := range map[string]string{"overview": "", "letters": "letters", "letter": "letters/0:0", "edit": "letters/0:0/edit"} {
		b.open(address)
		assert.Contains(t, b.shown("main"), `<script>document.title="run"</script>`)
		assert.True(t, evaluate[bool](b, `document.title != "run" && !document.querySelector(".injected")`))
		b.look("hostile-" + name)
	}
}

// slowRegistry answers once it is closed.
type slowRegistry struct {
	framedJSON
	closed <-chan struct{}
}

func (r slowRegistry) ToJSON(ctx context.Context, record *kgo.Record, key bool) ([]byte, error) {
	<-r.closed
	return r.framedJSON.ToJSON(ctx, record, key)
}

func waitForASlowPage(t *testing.T, open func(*site) tab) {
	s := newSite(t)
	slow, answer := context.WithCancel(t.Context())
	defer answer()
	s.Queue.Registry = slowRegistry{closed: slow.Done()}
	s.start().putNumbered(1, "timeout")
	s.patience = 20 * time.Millisecond
	b := open(s)
	b.open("jobs")
	b.do(press("l"))
	const shownBars = `[...document.querySelectorAll(".reading")].filter((e) => e.checkVisibility()).length`
	until := func(condition string) {
		require.Eventually(t, func() bool { // Evaluate fails while one page gives way to the next.
			met, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](condition))
			return met
		}, time.Minute, 20*time.Millisecond, condition)
	}
	until(`document.querySelectorAll(".reading").length > 2 && ` + shownBars + " == 1")
	answer()
	until(`document.querySelector("tbody a") != null && ` + shownBars + " == 0")
}

func switchThemes(t *testing.T, open func(*site) tab) {
	b := open(newSite(t).start())
	background := func() string {
		return evaluate[string](b, "getComputedStyle(document.documentElement).backgroundColor")
	}
	b.open("")
	b.prefer("light")
	light := background()
	b.prefer("dark")
	require.NotEqual(t, light, background())
	b.do(press("t"))
	assert.Equal(t, light, background())
	b.open("letters")
	assert.Equal(t, light, background(), "the choice outlasts the page")
	evaluate[string](b, `document.cookie = "aloe-theme=; path=/; max-age=0"`)
}

func tendAService(t *testing.T, open func(*site) tab) {
	s := newSite(t)
	process := s.startService()
	b := open(s.start(watching(process.client)))
	b.open("service")
	b.waitFor(".lanes")
	b.load(click(`form[action="service/pause"] button`))
	b.waitFor(".badge.paused")
	b.load(click(`form[action="service/resume"] button`))
	b.do(click("summary"))

	s.produce("stuck", "last")
	b.waitFor(".findings a")
	assert.True(t, evaluate[bool](b, `document.querySelector("details").open`), "what was unfolded stays so")
	b.look("service")
	b.load(click(".findings a"))
	b.look("evict")
	b.load(click("#evict"))
	assert.Equal(t, "The element is evicted.", b.shown("[role=status]"))
	assert.Equal(t, "last", process.next())
	assert.Equal(t, dlq.StateCounts{Open: 1}, s.states())
}
