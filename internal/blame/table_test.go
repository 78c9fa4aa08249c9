//go:build integration

package blame

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/stream"
)

const (
	// patience bounds each wait for an event. Only a failing test uses it up.
	patience = 90 * time.Second
	// sendTimeout stands in for a sender's delivery timeout, which is minutes by default.
	sendTimeout = 2 * time.Second
	// faultLasts is how long a fault goes on once the stream has met it.
	faultLasts = 2 * time.Second
	// faultsAtOnce is how many rows of the table run side by side on a broker.
	faultsAtOnce = 3
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestKafka(t *testing.T) {
	t.Parallel()
	cluster := startKafka(t)
	t.Run("faults", func(t *testing.T) {
		runTable(t, cluster.newTopic, func(f fault) string { return f.onKafka })
	})
	t.Run("rights", cluster.testRights)
}

func TestMQTT(t *testing.T) {
	t.Parallel()
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		runTable(t, mosquitto(binary).newTopic, func(f fault) string { return f.onMQTT })
	})
}

// runTable crosses every fault with every chain. cause says how the broker's errors name a fault.
func runTable(t *testing.T, newTopic topicMaker, cause func(fault) string) {
	// These subtests mostly wait, so t.Parallel, which runs one for each core, would be too slow.
	var rows errgroup.Group
	rows.SetLimit(faultsAtOnce)
	for _, f := range faults {
		if cause(f) == lacking {
			continue
		}
		goRun(t, &rows, f.name, func(t *testing.T) {
			var cells errgroup.Group
			for _, chain := range chains {
				goRun(t, &cells, chain.name, func(t *testing.T) {
					c := newCell(t, newTopic, f.login, chain, cause(f))
					f.play(c)
					c.finish()
				})
			}
			_ = cells.Wait()
		})
	}
	_ = rows.Wait()
}

func goRun(t *testing.T, group *errgroup.Group, name string, test func(*testing.T)) {
	group.Go(func() error {
		t.Run(name, test)
		return nil
	})
}

// A toggle makes a fault begin, or end.
type toggle func(c *cell, broken bool)

// fromTheStart plays a fault that is there before the stream starts. Run must end with an error
// of configuration that names the cause, and the next Run must work once that is mended.
func fromTheStart(set toggle) func(*cell) {
	return func(c *cell) {
		set(c, true)
		c.feedPoison()
		c.feed()
		c.start()
		err := c.awaitEnd()
		require.ErrorIs(c.t, err, stream.ErrConfig)
		assert.Regexp(c.t, c.witness.cause, err.Error())
		set(c, false)
		c.start()
	}
}

// midStream plays a fault that begins once the stream has worked. The same Run must outlast it.
func midStream(set toggle) func(*cell) {
	return func(c *cell) {
		c.warmUp()
		set(c, true)
		// A login that is still valid lets messages through, so the test goes on writing.
		c.feedUntil("an error that names the fault", c.witness.sawCause)
		c.feedUntil("a hold or a resubscription", c.witness.waitedOut)
		oldest, since := "", time.Now()
		c.feedUntil("a message that the fault keeps waiting", func() bool {
			waiting := c.witness.unacked(c.good)
			if len(waiting) > 0 && waiting[0] != oldest {
				oldest, since = waiting[0], time.Now()
			}
			return len(waiting) > 0 && time.Since(since) >= faultLasts
		})
		set(c, false)
	}
}

// whileIdle plays a fault of the source that comes and goes between two messages.
func whileIdle(set toggle) func(*cell) {
	return func(c *cell) {
		c.warmUp()
		set(c, true)
		c.await("an error that names the fault", c.witness.sawCause)
		time.Sleep(faultLasts)
		set(c, false)
	}
}

// onDeadLetters plays a fault of the dead-letter topic, which one poison message runs into.
// A chain that skips has no use for that topic, and must not notice.
func onDeadLetters(set toggle) func(*cell) {
	return func(c *cell) {
		c.warmUp()
		set(c, true)
		c.feedPoison()
		c.feed()
		if c.chain.skips {
			c.awaitAcks()
		} else {
			c.await("an error that names the fault", c.witness.sawCause)
			time.Sleep(faultLasts)
			require.Len(c.t, c.witness.unacked(c.poison), 1, "the poison must wait for its dead letter")
		}
		set(c, false)
	}
}
