package session

import (
	"bufio"
	"bytes"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// FuzzPackets checks that no packet causes a panic, and that a PUBLISH is read as Paho reads it.
func FuzzPackets(f *testing.F) {
	f.Add([]byte{0x32, 7, 0, 1, 'a', 0, 1, 0, 'x'})
	f.Add([]byte{0x39, 11, 0, 1, 'a', 7, 38, 0, 1, 'k', 0, 1, 'v'})
	f.Add([]byte{0x20, 6, 1, 0, 3, 33, 0, 20})
	f.Add([]byte{0x90, 4, 0, 1, 0, 0x87})
	f.Add([]byte{0x40, 3, 0, 1, 0x87})
	f.Fuzz(func(t *testing.T, wire []byte) {
		p, err := ReadPacket(bufio.NewReader(bytes.NewReader(wire)), 1<<16)
		if err != nil {
			return
		}
		_, _ = ackReason(p)
		require.Error(t, disconnectError(p))
		_, _ = Auth{}.answer(t.Context(), p)
		for _, srv := range []*Server{{}, {V311: true}} {
			_, _ = srv.dialect().parseConnack(p)
			_, _ = srv.dialect().parseSuback(p)
			m, err := srv.ParsePublish(p, "")
			if err != nil || srv.V311 || p.Kind() != packets.PUBLISH {
				continue
			}
			if reference, err := packets.ReadPacket(bytes.NewReader(wire)); err == nil {
				want := reference.Content.(*packets.Publish)
				assert.Equal(t, []any{want.Topic, want.PacketID, want.Payload, want.QoS}, []any{m.Topic, m.ID, m.Payload, m.QoS})
			}
		}
	})
}
