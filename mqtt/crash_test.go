package mqtt_test

import (
	"context"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream/broker"
)

// notesFile is a place for crash notes that keeps no other file.
type notesFile struct{ content atomic.Value }

func (f *notesFile) ReadFile(name string) ([]byte, error) {
	if !strings.HasPrefix(name, "crash-notes") {
		return nil, fs.ErrNotExist
	}
	return f.content.Load().([]byte), nil
}

func (f *notesFile) WriteFile(name string, content []byte) error {
	if strings.HasPrefix(name, "crash-notes") {
		f.content.Store(content)
	}
	return nil
}

func (f *notesFile) notes() broker.CrashNotes {
	notes, _ := broker.DecodeCrashNotes(f.content.Load().([]byte))
	return notes
}

func TestOnlyARetainedMessagesConvictionOutlastsItsAck(t *testing.T) {
	for _, retained := range []bool{false, true} {
		scripted(t, func(t *testing.T, s *script) {
			file, subscription := new(notesFile), in
			subscription.CrashNotes = file
			culprit := &packets.Publish{Topic: "in", QoS: 1, PacketID: 500, Payload: []byte("fatal"), Retain: retained, Duplicate: !retained}

			// A careful process names the culprit in its notes, which are then turned into a conviction.
			file.content.Store(broker.CrashNotes{Deaths: 3, Until: 1}.Encode())
			noted := make(chan broker.CrashNotes, 1)
			r := start(t, mqtt.Receive(s.config(), subscription).Consume(func(context.Context, *mqtt.Message) error {
				noted <- file.notes()
				return nil
			}))
			s.subscribed().publish(culprit)
			notes := next(t, noted)
			r.stop()
			require.Len(t, notes.Suspects, 1)
			file.content.Store(broker.CrashNotes{Deaths: 5, Until: 1, Suspects: []broker.Suspect{{ID: notes.Suspects[0].ID, Deaths: 2, Convicted: true}}}.Encode())

			r = start(t, mqtt.Receive(s.config(), subscription).Consume(func(_ context.Context, m *mqtt.Message) error {
				assert.NotEqual(t, "fatal", string(m.Payload))
				return nil
			}).OnError(delegate.Skip()))
			p := s.subscribed()
			p.publish(culprit)
			p.deliver(upTo(100)...)
			elapse(time.Second)
			assert.Len(t, p.acked(), 101)
			assert.Equal(t, retained, slices.ContainsFunc(file.notes().Suspects, func(s broker.Suspect) bool { return s.Convicted }))
			r.stop()
		})
	}
}
