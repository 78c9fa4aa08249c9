package conformance_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/brokertest"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestStreamtest(t *testing.T) {
	brokertest.Run(t, brokertest.Log, func(*testing.T) brokertest.Broker {
		var down atomic.Bool
		return brokertest.Broker{
			NewTopic: func() brokertest.Topic { return fakeTopic(&down) },
			SenderOutage: func() func() {
				down.Store(true)
				return func() { down.Store(false) }
			},
			KeepsLaterAcks: true,
			Exempt:         map[string]string{"an endless move is refused": "a fake endpoint leads to no source of itself"},
		}
	})
}

// fakeTopic joins a fake sender and a fake endpoint to a fake source.
func fakeTopic(down *atomic.Bool) brokertest.Topic {
	source := streamtest.NewOpenSource[[]byte]()
	deliver := func(m alo.Message) error {
		if down.Load() {
			return delegate.Unavailable(errors.New("down"))
		}
		source.AddMessages(streamtest.Message[[]byte]{Value: m.Value, Key: m.Key, Headers: m.Headers})
		return nil
	}
	endpoint, sender := streamtest.NewEndpoint(streamtest.Topic), streamtest.NewSender[alo.Message](streamtest.Topic)
	endpoint.Refuse(deliver)
	sender.Refuse(deliver)
	return brokertest.NewTopic(source.Stream(), endpoint, func(s stream.Stream[[]byte]) stream.Stream[alo.Message] {
		return stream.Send(s, sender, func(payload []byte) (alo.Message, error) { return alo.Message{Value: payload}, nil })
	})
}
