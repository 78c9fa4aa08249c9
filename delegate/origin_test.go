package delegate_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

// readIn returns m as it is received in another topic.
func readIn(topic string, m alo.Message) alo.Message {
	m.Position, m.Timestamp = alo.Position{System: "kafka", Topic: topic, Offset: 7}, time.Unix(2e9, 0).UTC()
	return m
}

func movedTo(to string, m alo.Message) alo.Message {
	return readIn(to, delegate.Letter(delegate.Failure{Err: errors.New("boom"), Source: &m}, to, 0))
}

func replayed(from, to string) alo.Message {
	return readIn(to, alo.Message{Headers: []alo.Header{
		{Key: delegate.HeaderReplayedFrom, Value: []byte(from)}, {Key: delegate.HeaderReplayedTo, Value: []byte(to)},
	}})
}

func TestOriginOf(t *testing.T) {
	const first, own = "orders/3:41@2026-05-04T12:02:01.1230000Z", "/0:7@2033-05-18T03:33:20.0000000Z"
	order := alo.Message{Position: alo.Position{System: "kafka", Topic: "orders", Partition: 3, Offset: 41}, Timestamp: time.UnixMilli(1777896121123)}
	reading := alo.Message{Position: alo.Position{System: "mqtt", Topic: "a/b", Partition: -1, Offset: -1}}
	shrunk, _ := delegate.Shrink(movedTo("r2", movedTo("r1", order)))
	for name, c := range map[string]struct {
		m    alo.Message
		want string
	}{
		"never moved":               {order, first},
		"moved":                     {movedTo("r1", order), first},
		"moved three times":         {movedTo("r3", movedTo("r2", movedTo("r1", order))), first},
		"without its error":         {shrunk, first},
		"replayed":                  {replayed(first, "orders"), first},
		"replayed, and moved again": {movedTo("r2", movedTo("r1", replayed(first, "fixes"))), first},
		"replayed without a time":   {replayed("orders/3:41", "orders"), "orders/3:41"},
		"relayed after a move":      {readIn("receipts", movedTo("r1", order)), "receipts" + own},
		"relayed after a replay":    {readIn("receipts", replayed(first, "orders")), "receipts" + own},
		"a malformed replay":        {replayed("tape", "orders"), "orders" + own},
		"from MQTT":                 {movedTo("r1", reading), "a/b/-1:-1"},
	} {
		assert.Equal(t, c.want, delegate.OriginOf(c.m).String(), name)
	}
}

func FuzzOriginOf(f *testing.F) {
	f.Add("a/b@c/3:41@2026-05-04T12:02:01.1230000Z")
	f.Add("orders/99999999999:1")
	f.Fuzz(func(t *testing.T, from string) {
		o := delegate.OriginOf(replayed(from, "orders"))
		assert.Equal(t, o.Partition < 0, o.Offset < 0)
		if o.Offset >= 0 {
			assert.Equal(t, o.Position, delegate.OriginOf(replayed(o.String(), "orders")).Position)
		}
	})
}
