//go:build integration

package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

func init() { roles["service"] = service }

var sensors = mqtt.Subscription{Filters: []string{"sensors/#"}}

// service prints each reading that it has handled, and moves every tenth to a directory.
func service() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	err := mqtt.Receive(mqtt.Config{URL: os.Args[1], ClientID: "service"}, sensors).
		Consume(func(_ context.Context, m *mqtt.Message) error {
			if bytes.HasSuffix(m.Payload, []byte("0")) {
				return delegate.BadData(errors.New("poison"))
			}
			_, err := fmt.Printf("%s\n", m.Payload)
			return err
		}).
		OnError(delegate.Production(directory.New(os.Args[2]))).
		Run(ctx, stream.WithLogger(slog.New(slog.DiscardHandler)))
	log.Fatal("the service was not killed: ", err)
}

// startMosquitto starts a broker that drops nothing, and returns how to be the given client of it.
func startMosquitto(t *testing.T, binary, clientID string) mqtt.Config {
	broker := testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary, Lines: []string{"max_queued_messages 0"}})
	t.Setenv("ALOE_MQTT_URL", broker.URL())
	return mqtt.Config{URL: broker.URL(), ClientID: clientID}
}

func newSender(t *testing.T, config mqtt.Config) *mqtt.Sender {
	sender, err := mqtt.NewSender(config)
	require.NoError(t, err)
	t.Cleanup(sender.Close)
	return sender
}

// publish sends the numbers below n.
func publish(t *testing.T, config mqtt.Config, topic string, n int) {
	numbers := stream.FromSeq(func(yield func(int) bool) {
		for i := 0; i < n && yield(i); i++ {
		}
	})
	require.NoError(t, mqtt.Send(numbers, newSender(t, config), func(i int) (*mqtt.Message, error) {
		return &mqtt.Message{Topic: topic, Payload: fmt.Append(nil, i)}, nil
	}).Run(t.Context()))
}

// receive acks and returns the next n messages of the sensors.
func receive(t *testing.T, config mqtt.Config, n int) (messages []mqtt.Message) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	require.NoError(t, mqtt.Receive(config, sensors).Consume(func(_ context.Context, m *mqtt.Message) error {
		if messages = append(messages, *m); len(messages) == n {
			stop()
		}
		return nil
	}).Run(ctx))
	require.Len(t, messages, n)
	return messages
}

func TestEachMessageIsHandledOrListedAfterTenSIGKILLs(t *testing.T) {
	const total, kills = 100_000, 10
	w := newDirectory(t)
	config := startMosquitto(t, "", "service")
	require.NoError(t, mqtt.CreateSession(t.Context(), config, sensors))
	publish(t, config, "sensors/7", total)

	handled := map[string]bool{}
	live := func(enough int, beforeKill func()) {
		ctx, kill := context.WithCancel(t.Context())
		defer kill()
		cmd := exec.CommandContext(ctx, os.Args[0], config.URL, w.topic)
		cmd.Env, cmd.Stderr = append(os.Environ(), roleEnv+"=service"), os.Stderr
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		for lines := bufio.NewScanner(out); lines.Scan(); {
			if handled[lines.Text()] = true; len(handled) >= enough && ctx.Err() == nil {
				beforeKill()
				kill()
			}
		}
		require.EqualError(t, cmd.Wait(), "signal: killed")
	}
	const healthy = total * 9 / 10
	for life := 1; life <= kills; life++ {
		live(healthy*life/(kills+1), func() {})
	}
	live(healthy, func() {
		// Letters keep their order, so the last poison is the last to be stored.
		require.Eventually(t, func() bool {
			return strings.Contains(w.run(0, "list", "--json", "--offset", fmt.Sprint(total/10-1, "-")), `"value":"99990"`)
		}, time.Minute, 50*time.Millisecond)
	})

	listed, err := dlq.ReadFile(strings.NewReader(w.run(0, "list", "--json")))
	require.NoError(t, err)
	dead := map[string]bool{}
	for _, l := range listed.Letters {
		dead[string(l.Value)] = true
	}
	for i := range total {
		if value := fmt.Sprint(i); handled[value] == dead[value] || dead[value] != (i%10 == 0) {
			t.Fatalf("message %d: handled %t, listed %t", i, handled[value], dead[value])
		}
	}
	t.Logf("%d letters are repeats", len(listed.Letters)-len(dead))
}

func TestADirectoryIsReplayedToMQTT(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		w := newDirectory(t)
		config := startMosquitto(t, binary, "service")
		w.store(inMQTT("sensors/7"), 0, 20)
		assert.Contains(t, w.run(exitUsage, "replay", "--yes"), "no subscription matches")
		t.Setenv("ALOE_MQTT_VERSION", "3.1.1")
		assert.Contains(t, w.run(exitUsage, "replay", "--yes"), "ALOE_MQTT_ASSUME_SUBSCRIBERS")
		t.Setenv("ALOE_MQTT_VERSION", "5")
		require.NoError(t, mqtt.CreateSession(t.Context(), config, sensors))
		assert.Contains(t, w.run(0, "replay", "--yes"), "20 to mqtt:sensors/7")
		assert.Contains(t, w.run(0, "replay", "--yes"), "Sent 0")
		assert.Contains(t, w.run(0, "replay", "--yes", "--offset", "3", "--again", "--to-mqtt", "sensors/8"), "1 to mqtt:sensors/8")
		messages := receive(t, config, 21)
		for i, m := range messages[:20] {
			require.Equal(t, fmt.Sprint("sensors/7 ", i), m.Topic+" "+string(m.Payload))
		}
		assert.Equal(t, "sensors/8 3", messages[20].Topic+" "+string(messages[20].Payload))
	})
}

func TestDrain(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		const bare = 1500
		w := newDirectory(t)
		config := startMosquitto(t, binary, "dead-letters")
		require.NoError(t, mqtt.CreateSession(t.Context(), config, mqtt.Subscription{Filters: []string{"dead/#"}}))
		source := alo.Message{Position: inMQTT("sensors/7"), Key: []byte{0xFF}, Value: []byte("warm"), Headers: []alo.Header{{Key: "unit", Value: []byte("K")}}}
		parked := delegate.Letter(delegate.Failure{Err: errors.New("no number"), Step: "store", Attempts: 4, Source: &source}, "dead/sensors", 0)
		sent := make(chan error, 1)
		newSender(t, config).Endpoint("dead/sensors").Send(t.Context(), parked, func(err error) { sent <- err })
		require.NoError(t, <-sent)
		publish(t, config, "dead/bare", bare)

		assert.Contains(t, w.run(exitUsage, "drain", "--session", "mistyped"), "has no session")
		newSender(t, config).Endpoint("other/topic").Send(t.Context(), parked, func(err error) { sent <- err })
		require.ErrorIs(t, <-sent, mqtt.ErrNoSubscribers)

		// What the directory does not take stays in the session.
		args := []string{"--session", "dead-letters", "--idle", "1s"}
		out, err := w.process("drain", append(args, "--max-bytes", "20000")...).CombinedOutput()
		require.EqualError(t, err, "exit status 1", "%s", out)
		assert.Contains(t, string(out), "directory is full")
		require.Less(t, len(w.exported()), bare)
		assert.Contains(t, w.run(0, "drain", args...), "Moved 1,")
		assert.Contains(t, w.run(0, "drain", args...), "Nothing was waiting")

		letters := w.exported()
		first := letters[0]
		assert.Equal(t, parked.Headers, append(first.Headers, first.FailureHeaders...))
		assert.Equal(t, []any{source.Key, source.Value, "sensors/7", "no number"}, []any{first.Key, first.Value, first.Source.Topic, first.Error})
		seen := map[string]bool{}
		for _, l := range w.exported("--unknown-source") {
			seen[string(l.Value)] = true
			require.Equal(t, []alo.Header{{Key: dlq.HeaderDrainedFrom, Value: []byte("dead/bare")}}, l.Headers)
		}
		assert.Len(t, seen, bare)
	})
}

// slowEndpoint confirms each letter long after a drain would count as idle.
type slowEndpoint struct{ delegate.Endpoint }

func (e slowEndpoint) Send(ctx context.Context, m alo.Message, done func(error)) {
	time.Sleep(time.Second)
	e.Endpoint.Send(ctx, m, done)
}

func TestASlowDiskIsNotAnEmptySession(t *testing.T) {
	config := startMosquitto(t, "", "dead-letters")
	require.NoError(t, mqtt.CreateSession(t.Context(), config, sensors))
	publish(t, config, "sensors/7", 2)
	session := dlq.Session{Broker: config, Idle: 500 * time.Millisecond}
	moved, err := dlq.Drain(t.Context(), session, slowEndpoint{directory.New(t.TempDir())})
	require.NoError(t, err)
	assert.EqualValues(t, 2, moved)
}
