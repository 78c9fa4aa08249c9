//go:build integration

package blame

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream"
)

const (
	batchSize = 25
	// feedEvery is the pause between batches while a fault has yet to be met.
	feedEvery = 500 * time.Millisecond
)

// cell is one stream with one chain, on topics and users of its own. It decodes its input with
// the help of a registry, and sends each payload to its output.
type cell struct {
	t                          *testing.T
	chain                      chain
	input, output, deadLetters topic
	registry                   *registry
	witness                    *witness
	// mistyped makes the next Run send to a wrong name.
	mistyped bool
	// good and poison are the payloads that have been written to the input.
	good, poison []string

	cancel context.CancelFunc
	ended  chan struct{}
	err    error // what Run returned, once ended is closed
}

func newCell(t *testing.T, newTopic topicMaker, login login, chain chain, cause string) *cell {
	return &cell{
		t: t, chain: chain, registry: newRegistry(t), witness: newWitness(cause),
		input: newTopic(t, reader, login), output: newTopic(t, writer, login), deadLetters: newTopic(t, writer, login),
	}
}

// start begins a Run.
func (c *cell) start() {
	var deadLetter func(context.Context, []byte) error
	if c.chain.delegates {
		deadLetter = c.deadLetters.sendOne
	}
	sent := c.output.send(c.input.receive(c.registry.decoder(), deadLetter), c.mistyped)
	covered := c.chain.cover(sent, c.deadLetters.endpoint())

	ctx, cancel := context.WithCancel(c.t.Context())
	ended := make(chan struct{})
	c.cancel, c.ended = cancel, ended
	go func() {
		defer close(ended)
		c.err = covered.Run(ctx, stream.WithObserver(c.witness), logTo(c.t))
	}()
	c.t.Cleanup(func() { <-ended })
}

// warmUp starts the stream and lets it work. Its poison shows that the chain does give messages up.
func (c *cell) warmUp() {
	c.start()
	c.feedPoison()
	c.feed()
	c.awaitAcks()
}

// feed writes a batch of good messages to the input.
func (c *cell) feed() {
	for range batchSize {
		c.good = append(c.good, fmt.Sprint(goodPrefix, len(c.good)))
	}
	c.input.write(c.good[len(c.good)-batchSize:]...)
}

func (c *cell) feedPoison() {
	payload := fmt.Sprint("poison-", len(c.poison))
	c.poison = append(c.poison, payload)
	c.input.write(payload)
}

// feedUntil writes batch after batch until the event has happened.
func (c *cell) feedUntil(event string, happened func() bool) {
	var fed time.Time
	c.await(event, func() bool {
		if time.Since(fed) >= feedEvery {
			c.feed()
			fed = time.Now()
		}
		return happened()
	})
}

// await returns once the event has happened. It fails the test as soon as a good message is
// given up, or Run ends.
func (c *cell) await(event string, happened func() bool) {
	for deadline := time.After(patience); ; {
		done := happened()
		require.Empty(c.t, c.witness.blamed(c.good), "good messages were skipped or dead-lettered")
		if done {
			return
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-c.ended:
			require.True(c.t, happened(), "Run returned %v before %s", c.err, event)
		case <-deadline:
			c.t.Fatalf("waited %v for %s; %v", patience, event, c.witness)
		}
	}
}

func (c *cell) awaitAcks() {
	c.await("an ack for every message", func() bool { return len(c.witness.unacked(slices.Concat(c.good, c.poison))) == 0 })
}

// awaitEnd returns the result of a Run that ends by itself.
func (c *cell) awaitEnd() error {
	c.await("the end of Run", func() bool {
		select {
		case <-c.ended:
			return true
		default:
			return false
		}
	})
	return c.err
}

// finish lets the stream catch up and stops it. Its verdict rests on what the brokers hold.
func (c *cell) finish() {
	c.feed()
	c.awaitAcks()
	c.cancel()
	require.NoError(c.t, c.awaitEnd())

	assert.Equal(c.t, distinct(c.good), distinct(c.output.read()), "the output")
	if c.chain.skips {
		assert.Empty(c.t, c.deadLetters.read(), "the dead letters")
	} else {
		assert.Equal(c.t, distinct(c.poison), distinct(c.deadLetters.read()), "the dead letters")
	}
}

func distinct(payloads []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(payloads)))
}
