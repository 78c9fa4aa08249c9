package brokertest_test

import (
	"fmt"
	"testing"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/examples/memqueue"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/brokertest"
)

// This describes the in-memory queue of examples/memqueue, which has one topic for each Queue.
func ExampleRun() {
	var t *testing.T // that of your test function

	brokertest.Run(t, brokertest.Queue, func(*testing.T) brokertest.Broker {
		var queues []*memqueue.Queue
		setDown := func(down bool) {
			for _, q := range queues {
				q.SetDown(down)
			}
		}
		return brokertest.Broker{
			NewTopic: func() brokertest.Topic {
				q := memqueue.New(fmt.Sprint("queue-", len(queues)))
				queues = append(queues, q)
				send := func(payloads stream.Stream[[]byte]) stream.Stream[string] {
					return memqueue.Send(payloads, q, func(p []byte) (alo.Message, error) { return alo.Message{Value: p}, nil })
				}
				return brokertest.NewTopic(memqueue.Receive(q), q.Endpoint(), send)
			},
			SenderOutage: func() (end func()) {
				setDown(true)
				return func() { setDown(false) }
			},
		}
	})
}
