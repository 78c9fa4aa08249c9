package produce

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// renewalWait is how long the records of a client that is being replaced have to be confirmed.
const renewalWait = 2 * time.Second

// errRenewed is no verdict on its record, so the record is sent again.
var errRenewed = fmt.Errorf("%w: the sender replaced its client", broker.ErrSharedRefusal)

// producer has one client at a time, which it makes on first use and replaces once it is stale.
//
// A franz-go client never recovers from a producer ID that was denied, or from a topic that was
// made again. Purging the topic from it is not safe: that restarts the sequence numbers under the
// same producer ID, and a broker that knows them takes new records for duplicates and drops them.
type producer struct {
	alive   context.Context // ends when the sender is closed
	options func() []kgo.Opt
	current atomic.Pointer[producerClient]
	used    atomic.Bool   // it has made a client
	turn    chan struct{} // a lock that is held across requests, during which virtual time must pass
}

type producerClient struct {
	*kgo.Client
	stale  atomic.Bool // it is to be replaced
	closed atomic.Bool // it is being closed, which fails whatever it still has
}

func newProducer(alive context.Context, options func() []kgo.Opt) *producer {
	return &producer{alive: alive, options: options, turn: make(chan struct{}, 1)}
}

// client returns the current client. While one is being replaced it waits, so that no record
// overtakes those that the old client still has.
func (p *producer) client(ctx context.Context) (*producerClient, error) {
	if c := p.current.Load(); c != nil {
		return c, nil
	}
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if p.alive.Err() != nil {
		return nil, stream.ErrSenderClosed
	}
	if p.current.Load() == nil {
		client, err := cluster.NewClient(p.options())
		if err != nil {
			return nil, err
		}
		p.used.Store(true)
		p.current.Store(&producerClient{Client: client})
	}
	return p.current.Load(), nil
}

// request calls f with the current client, and again if that client was replaced meanwhile.
func (p *producer) request(ctx context.Context, f func(*producerClient) error) error {
	for {
		c, err := p.client(ctx)
		if err != nil {
			return err
		}
		if err := f(c); err == nil || !c.closed.Load() {
			return err
		}
	}
}

// markStale has the current client replaced at the next renewal.
func (p *producer) markStale() {
	if c := p.current.Load(); c != nil {
		c.stale.Store(true)
	}
}

// renew closes the client if it is stale, once the records of healthy topics are through.
func (p *producer) renew() {
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	c := p.current.Load()
	if c == nil || !c.stale.Load() && p.alive.Err() == nil {
		return
	}
	p.current.Store(nil)
	ctx, cancel := context.WithTimeout(p.alive, renewalWait)
	defer cancel()
	_ = c.Flush(ctx)
	c.closed.Store(true)
	c.Close()
	// The series of the records that this has failed must be broken before a new client takes any.
	_ = c.Flush(p.alive)
}

// close must follow the end of alive, after which every client counts as stale and none is made.
func (p *producer) close() { p.renew() }
