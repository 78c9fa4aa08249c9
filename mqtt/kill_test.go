//go:build integration

package mqtt_test

import (
	"context"
	"testing"
	"time"

	"github.com/caarlos0/env/v11"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

const victimPrefix = "ALOE_MQTT_VICTIM_"

// TestVictim is the process that TestSIGKILLLosesNothing kills. It writes each payload to a pipe.
func TestVictim(t *testing.T) {
	config, err := env.ParseAsWithOptions[mqtt.Config](env.Options{Prefix: victimPrefix})
	require.NoError(t, err)
	if config.URL == "" {
		t.Skip("runs only as a child process")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	pipe := testenv.VictimPipe()
	byLastDigit := stream.ConcurrentByKey(mqtt.Receive(config, in), 4, func(m *mqtt.Message) byte { return m.Payload[len(m.Payload)-1] })
	require.NoError(t, byLastDigit.Consume(func(_ context.Context, m *mqtt.Message) error {
		_, err := pipe.WriteString(string(m.Payload) + "\n")
		return err
	}).Run(ctx))
}

func TestSIGKILLLosesNothing(t *testing.T) {
	const total, kills = 100_000, 10
	onMosquitto(t, withLines(unlimitedQueue), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		require.NoError(t, mqtt.CreateSession(t.Context(), config, in))
		publish(t, config, "in", total, 0)
		handled, deliveries := map[string]bool{}, 0
		for life := 1; life <= kills+1; life++ {
			victim := startVictim(t, config)
			for victim.Lines.Scan() {
				handled[victim.Lines.Text()] = true
				if deliveries++; len(handled) >= total*life/(kills+1) {
					victim.Kill()
				}
			}
			require.GreaterOrEqual(t, len(handled), total*life/(kills+1))
		}
		require.Len(t, handled, total)
		t.Logf("%d duplicates", deliveries-total)
	})
}

func startVictim(t *testing.T, config mqtt.Config) testenv.Victim {
	version, _ := config.Version.MarshalText()
	return testenv.StartVictim(t, "TestVictim",
		victimPrefix+"URL="+config.URL, victimPrefix+"CLIENT_ID="+config.ClientID, victimPrefix+"VERSION="+string(version))
}
