//go:build integration

package rabbitmq_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/stream"
)

const victimEnv = "ALOE_RABBITMQ_VICTIM"

// TestVictim is the process that a message kills. It tells its parent of each message that it has finished.
func TestVictim(t *testing.T) {
	place := strings.Split(os.Getenv(victimEnv), "\n")
	if len(place) != 4 {
		t.Skip("this is a part of TestOnRabbitMQ")
	}
	s, parent := &scene{T: t, config: rabbitmq.Config{URL: place[0]}}, testenv.VictimPipe()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	policy := delegate.Production(s.newSender(s.config).Endpoint(place[2])).
		Publish(func(_ context.Context, f delegate.Failure) { fmt.Fprintf(parent, "%s\n", f.Source.Value) })
	require.NoError(t, rabbitmq.Receive(s.config, rabbitmq.Subscription{Queue: place[1], CrashNotes: directory.New(place[3])}).
		OnAck(func(m *rabbitmq.Message) { fmt.Fprintf(parent, "%s\n", m.Body) }).
		Consume(func(_ context.Context, m *rabbitmq.Message) error {
			if string(m.Body) == "fatal" {
				os.Exit(3)
			}
			return nil
		}).OnError(policy).Run(ctx))
}

func testCrashGuard(s *scene, args rabbitmq.Table) {
	all := slices.Insert(numbers(20), 10, "fatal")
	queue, dead, finished, lives := s.queue(args, all...), s.queue(classic), map[string]bool{}, 0
	place := victimEnv + "=" + strings.Join([]string{s.config.URL, queue, dead, s.TempDir()}, "\n")
	for ; len(finished) < len(all); lives++ {
		// A death in the first moments after the control counts. On a busy machine it may come later, and cost another life.
		require.Less(s, lives, 8)
		victim := testenv.StartVictim(s, "TestVictim", place)
		for victim.Lines.Scan() {
			if finished[victim.Lines.Text()] = true; len(finished) == len(all) {
				victim.Kill()
			}
		}
	}
	letters := s.take(dead, 1)
	assert.Equal(s, []string{"fatal"}, bodies(letters))
	assert.Equal(s, stream.ErrCrashed.Error(), letters[0].Headers[delegate.HeaderErrorMessage])
}
