//go:build integration

package conformance_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

func TestMosquitto(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		mosquitto := testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary, Lines: []string{"max_queued_messages 0"}})
		checkRules(t, mosquitto.URL(), false, mqtt.AtLeastOnce, mqtt.ExactlyOnce)
	})
}

func TestHiveMQ(t *testing.T) {
	url := testenv.NewHiveMQ(t).URL()
	checkRules(t, url, false, mqtt.AtLeastOnce, mqtt.ExactlyOnce)
	t.Run("batches larger than the window flow", func(t *testing.T) { checkBatchesFlow(t, url, 1000) })
	t.Run("batches that do not divide the window flow", func(t *testing.T) { checkBatchesFlow(t, url, 30) })
}

func TestArtemis(t *testing.T) {
	url := testenv.NewArtemis(t).URL()
	checkRules(t, url, true, mqtt.AtLeastOnce, mqtt.ExactlyOnce)
	t.Run("a stop with many acks on their way repeats nothing", func(t *testing.T) {
		const total, perRun = 3000, 1000
		messages := newMQTT(t, url, mqtt.V5, mqtt.AtLeastOnce).backlog(total)
		var handled []string
		for len(handled) < total {
			ctx, stop := context.WithTimeout(t.Context(), time.Minute)
			goal := min(len(handled)+perRun, total)
			err := messages.Consume(func(_ context.Context, m *mqtt.Message) error {
				if handled = append(handled, string(m.Payload)); len(handled) == goal {
					stop()
				}
				return nil
			}).Run(ctx)
			stop()
			require.NoError(t, err)
			require.GreaterOrEqual(t, len(handled), goal)
		}
		assert.ElementsMatch(t, numbers(total), handled)
	})
}

func TestRabbitMQ(t *testing.T) {
	url := testenv.NewRabbitMQ(t).URL()
	checkRules(t, url, false, mqtt.AtLeastOnce)
	t.Run("batches larger than the window flow", func(t *testing.T) { checkBatchesFlow(t, url, 1000) })
	for name, subscription := range map[string]mqtt.Subscription{
		"a shared subscription": {Filters: []string{"$share/group/topic"}},
		// This is why the rules are not checked at QoS 2.
		"QoS 2": {Filters: []string{"topic"}, QoS: mqtt.ExactlyOnce},
	} {
		t.Run(name+" is a configuration error", func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			config := mqtt.Config{URL: url, ClientID: testenv.Name(t, "client")}
			assert.ErrorIs(t, mqtt.Receive(config, subscription).Run(ctx), stream.ErrConfig)
		})
	}
}

// checkBatchesFlow reads a backlog in batches. If each window of 50 messages or fewer waited out
// the batch's time, that would take a minute or more.
func checkBatchesFlow(t *testing.T, url string, size int) {
	const total = 3000
	messages := newMQTT(t, url, mqtt.V5, mqtt.AtLeastOnce).backlog(total)
	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	defer stop()
	began, handled, batches := time.Now(), 0, 0
	require.NoError(t, stream.ConsumeBatches(messages, size, time.Second, func(_ context.Context, batch []*mqtt.Message) error {
		batches++
		if handled += len(batch); handled >= total {
			stop()
		}
		return nil
	}).Run(ctx))
	t.Logf("%d messages in %d batches took %v", handled, batches, time.Since(began))
	assert.Equal(t, total, handled)
}

// backlog returns the stream of a session in which the first n numbers wait.
func (m *mqttBroker) backlog(n int) stream.Stream[*mqtt.Message] {
	topic, messages := m.subscribe()
	require.NoError(m.t, mqtt.Send(stream.FromSeq(slices.Values(numbers(n))), m.sender, func(number string) (*mqtt.Message, error) {
		return &mqtt.Message{Topic: topic, Payload: []byte(number)}, nil
	}).Run(m.t.Context()))
	return messages
}

func numbers(n int) (values []string) {
	for i := range n {
		values = append(values, strconv.Itoa(i))
	}
	return values
}
