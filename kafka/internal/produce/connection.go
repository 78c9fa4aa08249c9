package produce

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/fault"
)

// causeMemory is how long a failed connection may explain a timeout. It is longer than
// franz-go waits for an answer, so a failure that lasts is always that recent.
const causeMemory = 30 * time.Second

// connectionErrors remembers the last failure of a sender's connections. franz-go retries after one until
// the record times out, and then reports only the timeout.
type connectionErrors struct {
	last atomic.Pointer[connectionError]
}

type connectionError struct {
	err error
	at  time.Time
}

// OnBrokerConnect implements kgo.HookBrokerConnect. Its error covers the dial, TLS and SASL.
func (c *connectionErrors) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	c.note(broker, err)
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (c *connectionErrors) OnBrokerE2E(broker kgo.BrokerMetadata, _ int16, e2e kgo.BrokerE2E) {
	c.note(broker, e2e.Err())
}

func (c *connectionErrors) note(broker kgo.BrokerMetadata, err error) {
	if err == nil || fault.IsAny(err, kgo.ErrClientClosed, context.Canceled) {
		return
	}
	address := net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	c.last.Store(&connectionError{fmt.Errorf("the connection to %s failed: %w", address, err), time.Now()})
}

// explain adds the likely cause to an error that says no more than that a send was given up.
func (c *connectionErrors) explain(err error) error {
	last := c.last.Load()
	if last == nil || time.Since(last.at) > causeMemory || !fault.IsAny(err, kgo.ErrRecordTimeout, kgo.ErrRecordRetries, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("%w; %w", err, last.err)
}
