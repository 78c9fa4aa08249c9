package rabbitmq

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
)

// These say what happened to a send. An error says whose fault it was by also matching
// delegate.ErrBadData, delegate.ErrUnavailable or stream.ErrConfig.
var (
	// ErrUnroutable means that no queue is bound for a message, so the broker has returned it.
	ErrUnroutable = errors.New("no queue is bound for the message")
	// ErrBlocked means that the broker is short of memory or disk, and takes no messages.
	ErrBlocked = errors.New("the broker has blocked the connection")
	// ErrTooLarge marks a message over the size limit of the broker or the protocol.
	ErrTooLarge = broker.ErrTooLarge
	// ErrRefused marks a message that the broker would not take.
	ErrRefused = broker.ErrRefused
	// ErrUnconfirmed marks a message that the broker did not confirm within [Config.SendTimeout]. It may have arrived nonetheless.
	ErrUnconfirmed = broker.ErrUnconfirmed
)

// route is what can be missing or forbidden: an exchange and a routing key, a queue, or as the zero route, the login.
type route struct{ exchange, key string }

func (r route) String() string {
	if r.exchange == "" {
		return fmt.Sprintf("queue %q", r.key)
	}
	return strings.TrimSuffix(fmt.Sprintf("exchange %q, routing key %q", r.exchange, r.key), `, routing key ""`)
}

// blame says whose fault an error of the client is. It happened while the route was used.
func (s *server) blame(r route, err error) error {
	e, _ := errors.AsType[*amqp.Error](err)
	if r == (route{}) {
		err = fmt.Errorf("rabbitmq: connecting to %s: %w", s.cluster, err)
	} else {
		err = fmt.Errorf("rabbitmq: %v: %w", r, err)
	}
	worked := s.history.Last(r)
	switch unroutable := errors.Is(err, ErrUnroutable); {
	case unroutable && r.exchange == "", e != nil && strings.HasPrefix(e.Reason, "NOT_FOUND - no "): // and not on a node that is down
		if r.exchange != "" {
			r.key = ""
		}
		return broker.Denied(err, slices.MaxFunc([]time.Time{worked, s.found.Last(r)}, time.Time.Compare))
	case unroutable, broker.CertificateRejected(err):
		return broker.Denied(err, worked)
	case e == nil, e == amqp.ErrVhost: // the client's own guess, for a connection that broke
	case strings.Contains(e.Reason, "in exclusive use"), strings.HasSuffix(e.Reason, ") is reached"): // others have it for now
	case e.Code == amqp.AccessRefused, e.Code == amqp.ResourceLocked, e.Code == amqp.NotAllowed, e.Code == amqp.PreconditionFailed:
		return broker.Denied(err, worked)
	}
	return delegate.Unavailable(err)
}

func badMessage(kind error, cause error) error {
	return delegate.BadData(fmt.Errorf("rabbitmq: %w: %w", kind, cause))
}

func configError(format string, args ...any) error {
	return broker.ConfigError(system, format, args...)
}
