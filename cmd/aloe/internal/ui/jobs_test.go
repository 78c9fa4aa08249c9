package ui

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/dlq"
)

func TestAReplaySendsWhatItsPlanSawAndOnlyOnce(t *testing.T) {
	s := newSite(t).start()
	s.putNumbered(2, "timeout")
	s.put(s.dead("other", "other", "refused"))
	plan := s.get("").follow(".causes [data-key=r]")
	assert.Equal(t, "Would send 2 letters", plan.text("#plan h2"))
	assert.Equal(t, "2 "+s.source+" The group that failed: pricing.", plan.text(".report b, .report p"))
	assert.Equal(t, dlq.StateCounts{Open: 3}, s.states())

	s.put(s.dead("late", "late", "timeout"))
	job := plan.carryOut("fixed")
	assert.Equal(t, "Replayed 2 letters done", job.text("[role=status] > *"))
	assert.Equal(t, []string{"late"}, job.follow("a:contains(Back)").texts(listedKeys))
	plan.carryOut("a second click")
	assert.Len(t, s.jobs.started(), 1)
	assert.Equal(t, []string{"0", "1"}, s.replayed())
	assert.Contains(t, s.get("letters/0:0").text("#history"), "fixed")
}

func TestTickedLettersAreTheOnlyOnes(t *testing.T) {
	s := newSite(t).start()
	s.putNumbered(4, "timeout")
	list := s.get("letters?error=timeout")
	assert.Equal(t, http.StatusBadRequest, list.submit("form.letters").status, "no tick is not all")
	job := list.submit("form.letters", "letter", "0:0", "letter", "0:2").submit("#options", "rate", "0").carryOut("")
	assert.Equal(t, []string{"0", "2"}, s.replayed())
	assert.Equal(t, "letters?error=timeout", job.Find("a:contains(Back)").AttrOr("href", ""))
}

func TestClosedLettersAreSentOnlyOnPurpose(t *testing.T) {
	s := newSite(t).start()
	s.putNumbered(2, "timeout")
	s.get("plan/replay?letter=0:0").carryOut("")
	assert.Equal(t, "Dismissed 1 letter", s.get("letters").follow("a[data-key=d]").carryOut("").text("h1"))
	assert.Equal(t, dlq.StateCounts{Replayed: 1, Dismissed: 1}, s.states())

	plan := s.get("plan/replay")
	assert.Equal(t, "There is nothing to send", plan.text("#plan h2"))
	assert.Equal(t, []string{"left out: replayed already", "left out: dismissed"}, plan.texts(".report p"))
	assert.Zero(t, plan.Find("#start").Length())
	assert.Equal(t, []string{"0"}, s.replayed())
	assert.Contains(t, s.get("plan/replay?state=all").text("main .warning"), "have been dismissed")
	assert.Equal(t, "1 left out: replayed already", s.get("plan/dismiss").text(".report b, .report p"))

	s.get("letters?state=replayed").follow("a[data-key=r]").carryOut("")
	s.get("letters/0:1").follow("[data-key=r]").carryOut("")
	assert.Equal(t, []string{"0", "0", "1"}, s.replayed())
}

func TestTheOptionsOfAPlan(t *testing.T) {
	s := newSite(t).start()
	orphan := s.dead("k", "v", "timeout")
	orphan.Headers = nil
	s.put(orphan)
	plan := s.get("plan/replay")
	assert.Contains(t, plan.text("#plan"), "No source is known")
	for name, text := range map[string]string{"rate": "1,000", "max-replays": "0", "to": s.source + "-missing"} {
		refused := plan.submit("#options", name, text)
		assert.Equal(t, http.StatusBadRequest, refused.status, name)
		assert.Zero(t, refused.Find("#start").Length())
		assert.Equal(t, text, refused.Find("#options [name="+name+"]").AttrOr("value", ""))
	}
	plan = plan.submit("#options", "to", " "+s.source+" ")
	assert.Equal(t, "failed", plan.carryOut(strings.Repeat("x", dlq.MaxNoteBytes+1)).text("[role=status] .badge"))
	plan.submit("#options").carryOut("")
	assert.Equal(t, []string{"v"}, s.replayed())
}

func TestAJobStopsWithWhatItSentMarked(t *testing.T) {
	for name, stop := range map[string]func(*site, document){
		"by its button":   func(s *site, job document) { job.submit("#progress"); s.jobs.running.Wait() },
		"with the server": func(s *site, _ document) { s.Close(io.Discard) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t).start()
			s.putNumbered(2000, "timeout")
			plan := s.get("plan/replay?rate=10")
			assert.Contains(t, plan.text("#plan"), "in about 3 min")
			address := plan.submit("form.start").Find("#job").AttrOr("data-live", "")
			running := s.await(address, `progress[max="2000"]:not([value="0"])`)
			assert.Contains(t, s.get("letters").text(".notice.running"), "A replay of 2,000 letters")
			stop(s, running)

			sent := int64(len(s.replayed()))
			require.Less(t, sent, int64(2000))
			assert.Equal(t, dlq.StateCounts{Open: 2000 - sent, Replayed: sent}, s.states())
			assert.Equal(t, "stopped", s.get(address).text("[role=status] .badge"))
		})
	}
}

func TestAStoppedReplayAgainGoesOnWhereItStopped(t *testing.T) {
	s := newSite(t).start()
	s.putNumbered(500, "timeout")
	s.get("plan/replay?rate=0").carryOut("")
	plan := s.get("letters?state=replayed").follow("a[data-key=r]").submit("#options", "rate", "2")
	address := plan.submit("form.start").Find("#job").AttrOr("data-live", "")
	s.await(address, `progress:not([value="0"])`).submit("#progress")
	s.jobs.running.Wait()

	rest := fmt.Sprintf("Would send %d letters", 1000-len(s.replayed()))
	assert.Equal(t, rest, s.get(plan.address).text("#plan h2"), "by the browser's history")
	plan = s.get(address).follow("#go-on").submit("#options", "rate", "0")
	assert.Equal(t, rest, plan.text("#plan h2"))
	plan.carryOut("")
	assert.Len(t, s.replayed(), 1000)
}

func TestClosingSaysHowFarAJobHasCome(t *testing.T) {
	s := newSite(t).start()
	s.putNumbered(500, "timeout")
	s.get("plan/replay?rate=0").carryOut("")
	address := s.get("plan/replay?again=on&rate=2").submit("form.start").Find("#job").AttrOr("data-live", "")
	s.await(address, `progress:not([value="0"])`)
	var out strings.Builder
	s.Close(&out)
	assert.Regexp(t, fmt.Sprintf(`^Replayed %d of 500 letters.\n.* --again=\S+Z\n$`, len(s.replayed())-500), out.String())
}

func TestOldPlansAreForgotten(t *testing.T) {
	var kept jobs
	first := kept.add(job{})
	for range maxJobs {
		kept.add(job{})
	}
	assert.ErrorContains(t, kept.start(first, "", nil), "no longer kept")
	assert.Len(t, kept.planned, maxJobs)
}
