// Package killtest checks that a relay on a queue broker loses nothing and dead-letters no good
// message, while its process is killed and its connections are cut.
package killtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/stream"
)

const (
	total       = 50_000
	poisonEvery = 100
	kills       = 10
	lineBytes   = 250
	// patience bounds each life of the victim, and each wait for a queue.
	patience = 5 * time.Minute

	placeEnv     = "ALOE_KILLTEST_PLACE"
	poisonPrefix = "poison "
)

// Broker describes an adapter and its server. P says where the queues are, and reaches the victim as JSON.
type Broker[P any] struct {
	// Start starts the server and makes three empty queues. It returns the test's way to them, the
	// victim's way, and a function that cuts the victim's connections. The victim does not call it.
	Start func() (direct, victim P, cut func())
	// Open returns the relay's input, its output and its dead letters.
	Open func(P) (in, out, dead Queue)
	// Policies cover the step that fails on poison. The default is one retry, and then a move.
	Policies func(dead delegate.Endpoint) []delegate.Policy
}

// Queue is one queue of a [Broker]. See [NewQueue].
type Queue struct {
	payloads stream.Stream[[]byte]
	endpoint delegate.Endpoint
	send     func(stream.Stream[[]byte]) stream.Pipeline
}

// NewQueue describes a queue as brokertest.NewTopic does.
func NewQueue[M, R any](received stream.Stream[M], endpoint delegate.Endpoint, send func(stream.Stream[[]byte]) stream.Stream[R]) Queue {
	payloads := stream.Map(received, func(ctx context.Context, _ M) ([]byte, error) {
		m, _ := alo.SourceOf(ctx)
		return m.Value, nil
	}, stream.Pure())
	return Queue{payloads, endpoint, func(s stream.Stream[[]byte]) stream.Pipeline { return send(s) }}
}

// Run relays 50,000 messages, of which 1% are poison, in a process that it kills ten times.
// That process runs the calling test again, so the test must start nothing outside [Broker.Start].
func Run[P any](t *testing.T, b Broker[P]) {
	if encoded, isVictim := os.LookupEnv(placeEnv); isVictim {
		var place P
		require.NoError(t, json.Unmarshal([]byte(encoded), &place))
		b.relay(t, place)
		return
	}
	direct, proxied, cut := b.Start()
	place, err := json.Marshal(proxied)
	require.NoError(t, err)
	start := func() testenv.Victim { return testenv.StartVictim(t, t.Name(), placeEnv+"="+string(place)) }

	all := payloads()
	good := slices.DeleteFunc(slices.Clone(all), isPoison)
	poison := slices.DeleteFunc(slices.Clone(all), func(p string) bool { return !isPoison(p) })
	in, out, dead := b.Open(direct)
	in.publish(t, all...)
	relayed, moved := out.watch(t), dead.watch(t)

	handled := map[string]bool{}
	for life := range kills {
		const perLife = total / (kills + 1)
		torment(t, start(), cut, handled, life*perLife+perLife/2, (life+1)*perLife)
	}
	last, gone := start(), make(chan struct{})
	go func() {
		defer close(gone)
		for last.Lines.Scan() {
		}
	}()
	relayed.await(t, "good messages in the output", good, gone)
	moved.await(t, "poison messages in the dead letters", poison, gone)
	last.Kill()
	<-gone

	t.Logf("%d duplicates in the output, and %d in the dead letters",
		relayed.requireOnly(t, "the output", good), moved.requireOnly(t, "the dead letters", poison))
}

func payloads() []string {
	all := make([]string, total)
	for i := range all {
		if all[i] = strconv.Itoa(i); i%poisonEvery == poisonEvery/2 {
			all[i] = poisonPrefix + all[i]
		}
	}
	return all
}

func isPoison(payload string) bool { return strings.HasPrefix(payload, poisonPrefix) }

func (q Queue) publish(t *testing.T, payloads ...string) {
	t.Helper()
	bytes := stream.Map(stream.FromSeq(slices.Values(payloads)), func(_ context.Context, p string) ([]byte, error) { return []byte(p), nil })
	require.NoError(t, q.send(bytes).Run(t.Context()))
}

// torment cuts the victim's connections once cutAt different messages have been handled in all
// lives, and kills it at killAt.
func torment(t *testing.T, victim testenv.Victim, cut func(), handled map[string]bool, cutAt, killAt int) {
	t.Helper()
	for victim.Lines.Scan() {
		handled[victim.Lines.Text()] = true
		if len(handled) >= cutAt && cut != nil {
			cut()
			cut = nil
		}
		if len(handled) >= killAt {
			victim.Kill()
		}
	}
	require.GreaterOrEqual(t, len(handled), killAt, "the victim ended before it was killed")
}

// relay is the victim. It tells its parent of each message that it handles.
func (b Broker[P]) relay(t *testing.T, place P) {
	in, out, dead := b.Open(place)
	policies := []delegate.Policy{delegate.Retry(1), delegate.MoveTo(dead.endpoint)}
	if b.Policies != nil {
		policies = b.Policies(dead.endpoint)
	}
	parent := testenv.VictimPipe()
	checked := in.payloads.Consume(func(_ context.Context, payload []byte) error {
		// The padding leaves room for few lines in the pipe, so the victim cannot run far ahead of its parent.
		if _, err := fmt.Fprintf(parent, "%-*s\n", lineBytes, payload); err != nil {
			os.Exit(1) // The parent has gone.
		}
		if isPoison(string(payload)) {
			return errors.New("poison")
		}
		return nil
	}).OnError(policies...)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	warnings := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	require.NoError(t, out.send(checked).Run(ctx, stream.WithLogger(warnings)))
}
