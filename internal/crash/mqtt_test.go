//go:build integration

package crash_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

const mqttMessages = 600

// onMosquitto returns a child whose session has numbers waiting, and one fatal message unless that is to be retained.
func onMosquitto(t *testing.T, version mqtt.Version, retained bool) *mqttChild {
	t.Parallel()
	broker := testenv.NewMosquitto(t, testenv.MosquittoConfig{})
	c := &mqttChild{URL: broker.URL(), Version: version, Directory: filepath.Join(t.TempDir(), "dead")}
	config, subscription := c.session()
	sender, err := mqtt.NewSender(mqtt.Config{URL: c.URL, Version: version, AssumeSubscribers: true})
	require.NoError(t, err)
	defer sender.Close()
	var messages []*mqtt.Message
	for i := range mqttMessages {
		if i == culpritOffset && !retained {
			messages = append(messages, &mqtt.Message{Topic: "in/0", Payload: []byte("exit")})
		}
		messages = append(messages, &mqtt.Message{Topic: "in/" + strconv.Itoa(i%16), Payload: []byte(strconv.Itoa(i))})
	}
	send := func(messages ...*mqtt.Message) {
		same := func(m *mqtt.Message) (*mqtt.Message, error) { return m, nil }
		require.NoError(t, mqtt.Send(stream.FromSeq(slices.Values(messages)), sender, same).Run(t.Context()))
	}
	if retained {
		send(&mqtt.Message{Topic: "in/retained", Payload: []byte("exit"), Retain: true})
	}
	require.NoError(t, mqtt.CreateSession(t.Context(), config, subscription))
	send(messages...)
	return c
}

func letterLines(t *testing.T, directory string) (lines []string) {
	files, _ := filepath.Glob(filepath.Join(directory, "letters-*"))
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		for line := range strings.Lines(string(content)) {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestTheCulpritIsIsolatedOnMQTT(t *testing.T) {
	t.Parallel()
	for name, version := range map[string]mqtt.Version{"5": mqtt.V5, "3.1.1": mqtt.V311, "retained": mqtt.V5} {
		t.Run(name, func(t *testing.T) {
			c, s := onMosquitto(t, version, name == "retained"), newService(t)
			s.runUntil(1, child{MQTT: c}, func() bool { return s.count() == mqttMessages && letterLines(t, c.Directory) != nil })
			t.Logf("%d restarts", len(s.deaths))
			letters := letterLines(t, c.Directory)
			if name != "retained" { // each start has brought one more copy of that
				assert.Len(t, letters, 1)
			}
			for _, line := range letters {
				assert.Contains(t, line, `"exit"`)
				assert.Contains(t, line, stream.ErrCrashed.Error())
			}
		})
	}
}

func TestWithNoPolicyAnMQTTStreamStopsAtTheCulprit(t *testing.T) {
	c := onMosquitto(t, mqtt.V5, false)
	c.NoPolicy = true
	stderr, ok := newService(t).run(t.Context(), child{MQTT: c})
	assert.False(t, ok)
	assert.Regexp(t, `topic "in/0".*`+stream.ErrCrashed.Error(), stderr)
}
