package mqtt

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream/broker"
)

// Subscription says what to receive.
type Subscription struct {
	// Filters may have the wildcards + and #, and be shared: "$share/group/filter". Receive
	// unsubscribes from the other filters of earlier runs, if it has a place to list them in; see CrashNotes.
	Filters []string `env:"FILTERS"`
	// QoS is AtLeastOnce by default. A broker that grants less is an error. With AtMostOnce,
	// messages that arrive while MaxBufferedBytes is reached are dropped, and counted in the log.
	QoS QoS `env:"QOS"`
	// SkipRetained leaves out the retained messages that a new subscription starts with.
	SkipRetained bool `env:"SKIP_RETAINED"`

	// ReceiveMaximum is how many messages the broker may deliver ahead of their acks, up to
	// 65,535. It bounds concurrency, and open batches are flushed when it is reached. The default
	// is 1,000. On MQTT 3.1.1 the broker alone decides, and this should repeat its setting;
	// there the default is Mosquitto's 20.
	ReceiveMaximum int `env:"RECEIVE_MAXIMUM"`
	// MaxBufferedBytes bounds the messages that have been read and not acked, whatever the
	// broker does. Each counts as twice its size, since the steps get a copy, plus 512 bytes.
	// One is always let in. At the limit the socket is not read, but pings and acks go on.
	// The default is 32 MiB.
	MaxBufferedBytes int `env:"MAX_BUFFERED_BYTES"`
	// SessionExpiry is how long the broker keeps the session, with its messages, while nobody is
	// connected to it. A broker that grants less is an error. The default is as long as the broker
	// allows, with a warning in the log if that is not for ever. On MQTT 3.1.1 the broker alone decides.
	SessionExpiry time.Duration `env:"SESSION_EXPIRY"`
	// RevokeTimeout is how long started work may go on when its connection is lost. Then its
	// context is cancelled. The default is 5 s.
	RevokeTimeout time.Duration `env:"REVOKE_TIMEOUT"`

	// ResumeOnly takes up an existing session with the filters that it has, and subscribes to nothing.
	// It is a configuration error if the broker has no session for the client ID.
	ResumeOnly bool `env:"RESUME_ONLY"`

	// CrashNotes is where the crash guard keeps its notes, such as a directory.New(path). The default
	// is the dead-letter directory of the stream's policies. With neither, there is no guard.
	// The session's filters are listed there too, since MQTT cannot ask a broker for them.
	CrashNotes broker.Files `env:"-" json:"-"`

	// OnSessionLost is called when a reconnection finds that the broker has lost the session,
	// and with it any messages that were waiting. The loss is also logged as an error.
	OnSessionLost func() `env:"-" json:"-"`
	// Nacknowledger replaces what a nack does by default, which is to end the subscription
	// with its error. It gets the message as it was received. If it returns nil the stream goes
	// on, but neither the message nor any after it is acked, and the next connection delivers
	// them again. Once they number ReceiveMaximum, the subscription fails.
	Nacknowledger func(context.Context, *Message, error) error `env:"-" json:"-"`
}

// resolve checks the subscription and gives it its defaults.
func (s Subscription) resolve(c Config) (*session.Server, *Subscription, error) {
	srv, err := c.resolve()
	if err != nil {
		return nil, nil, err
	}
	s.Filters = slices.Clone(s.Filters)
	if srv.V311 {
		s.ReceiveMaximum = cmp.Or(s.ReceiveMaximum, 20)
	}
	s.ReceiveMaximum = cmp.Or(s.ReceiveMaximum, 1000)
	s.MaxBufferedBytes = cmp.Or(s.MaxBufferedBytes, 32<<20)
	s.RevokeTimeout = cmp.Or(s.RevokeTimeout, 5*time.Second)
	return srv, &s, s.check(srv)
}

const missingClientID = "Config.ClientID is required: it names the session that keeps the messages across restarts"

func (s *Subscription) check(srv *session.Server) error {
	switch {
	case srv.ClientID == "":
		return configError(missingClientID)
	case len(s.Filters) == 0:
		return configError("Subscription.Filters is empty")
	case !s.QoS.valid():
		return configError("Subscription.QoS is %d; use mqtt.AtMostOnce, mqtt.AtLeastOnce or mqtt.ExactlyOnce", s.QoS)
	case s.ReceiveMaximum < 0 || s.ReceiveMaximum > math.MaxUint16:
		return configError("Subscription.ReceiveMaximum is %d; it must be from 1 to 65,535", s.ReceiveMaximum)
	case s.MaxBufferedBytes < 0 || s.SessionExpiry < 0 || s.RevokeTimeout < 0:
		return configError("Subscription.MaxBufferedBytes, SessionExpiry and RevokeTimeout must not be negative")
	}
	for _, filter := range s.Filters {
		if err := checkFilter(filter); err != nil {
			return configError("filter %.100q %w", filter, err)
		}
	}
	return nil
}

// expiry returns the session expiry to ask for.
func (s *Subscription) expiry() time.Duration { return cmp.Or(s.SessionExpiry, math.MaxInt64) }

func (s *Subscription) connectOptions(srv *session.Server) session.ConnectOptions {
	return session.ConnectOptions{ClientID: srv.ClientID, SessionExpiry: session.Seconds(s.expiry()), ReceiveMaximum: uint16(s.ReceiveMaximum)}
}

func (s *Subscription) request() session.Subscription {
	return session.Subscription{Filters: s.Filters, QoS: s.QoS.level(), SkipRetained: s.SkipRetained, MinExpiry: s.SessionExpiry}
}

// describe returns what the start-up checks of a stream need to know.
func (s *Subscription) describe(srv *session.Server) delegate.Subscription {
	return delegate.Subscription{
		NoHeaders: srv.V311,
		Reads: func(to delegate.Destination) bool {
			return to.System == system && to.Cluster == clusterOf(srv) &&
				slices.ContainsFunc(s.Filters, func(filter string) bool { return matches(filter, to.Topic) })
		},
	}
}

// group returns the group of the first shared filter that selects topic. Every filter
// selects the empty topic.
func (s *Subscription) group(topic string) string {
	for _, filter := range s.Filters {
		if group, _ := unshare(filter); group != "" && (topic == "" || matches(filter, topic)) {
			return group
		}
	}
	return ""
}
