package cluster

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/fault"
)

const (
	// pingWait is how long the brokers that a client knows already get to answer.
	pingWait = time.Second
	// stragglerWait is how long the other seeds get to answer, once one has.
	stragglerWait = 250 * time.Millisecond
	// avoidance is how long clients keep away from a seed that did not answer.
	avoidance = time.Minute
)

// Seeds are the brokers through which clients find their cluster. franz-go asks one at a time, and
// waits 10 s for one that is frozen. So Seeds asks them all at once, and keeps clients that are
// starting away from the silent ones.
type Seeds struct {
	Server    string   // the host of the first, for metrics and traces
	names     []string // for errors
	encrypted bool     // the dialer in options does TLS over a direct connection
	options   []kgo.Opt
	last      atomic.Pointer[survey]
}

// survey is the result of asking every seed.
type survey struct {
	all, responsive []string
	expires         time.Time
}

// NewSeeds returns the seeds of clients with the given options. names stand for them in errors, and
// encrypted says that the options hold the dialer of kafka.Config.TLS.
func NewSeeds(names []string, encrypted bool, options []kgo.Opt) *Seeds {
	options = slices.DeleteFunc(slices.Clone(options), func(opt kgo.Opt) bool {
		switch opt.(type) {
		case kgo.ProducerOpt, kgo.ConsumerOpt, kgo.GroupOpt:
			return true
		}
		return false
	})
	s := &Seeds{names: names, encrypted: encrypted, options: slices.Concat(clientDefaults(), options)}
	if len(names) > 0 {
		s.Server = (&url.URL{Host: names[0]}).Hostname()
	}
	return s
}

// Reach fails promptly, with the cause, unless some broker answers. The client then keeps away from
// the silent seeds for a while, as do new clients with the same [Options].
func (s *Seeds) Reach(ctx context.Context, client *kgo.Client) error {
	if len(client.DiscoveredBrokers()) > 0 {
		ctx, cancel := context.WithTimeout(ctx, pingWait)
		defer cancel()
		if client.Ping(ctx) == nil {
			return nil
		}
	}
	if _, err := s.Responsive(ctx); err != nil {
		return err
	}
	if found := s.last.Load(); found.anySilent() {
		found.restoreLater(client)
		return client.UpdateSeedBrokers(found.responsive...)
	}
	return nil
}

// Responsive returns the seeds without the silent ones. It fails unless some seed answers.
func (s *Seeds) Responsive(ctx context.Context) ([]string, error) {
	idle, err := NewClient(s.options) // only a client knows its seeds
	if err != nil {
		return nil, err
	}
	all, _ := idle.OptValue(kgo.SeedBrokers).([]string)
	idle.Close()

	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	failures, silent := make([]error, len(all)), make([]bool, len(all))
	var asking sync.WaitGroup
	for i, address := range all {
		asking.Go(func() {
			if failures[i] = s.ask(ctx, address); failures[i] == nil {
				timer := time.AfterFunc(stragglerWait, cancel)
				context.AfterFunc(ctx, func() { timer.Stop() })
			}
			silent[i] = failures[i] != nil && ctx.Err() != nil
		})
	}
	asking.Wait()
	if !slices.Contains(failures, nil) {
		telling := max(slices.IndexFunc(failures, func(err error) bool { return !fault.Transient(err) }), 0)
		return nil, fault.Explain("cannot connect to "+strings.Join(s.names, ", "), failures[telling])
	}
	found := &survey{all: all, expires: time.Now().Add(avoidance)}
	for i, address := range all {
		if !silent[i] {
			found.responsive = append(found.responsive, address)
		}
	}
	s.last.Store(found)
	return found.responsive, nil
}

// ask returns nil if the seed answers. It has a client of its own, since only the end of a client
// interrupts a connection that is being set up.
func (s *Seeds) ask(ctx context.Context, address string) error {
	client, err := NewClient(s.options, []kgo.Opt{kgo.SeedBrokers(address), kgo.WithContext(ctx)})
	if err != nil {
		return err
	}
	defer client.Close()
	if err = client.Ping(ctx); err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return diagnose(ctx, client, address, s.encrypted, err)
}

// seedsOption ties a client's options to their Seeds, for NewClient to find. It sets nothing.
type seedsOption struct {
	kgo.Opt
	seeds *Seeds
}

// currentSurvey returns the recent survey of the options' seeds, or nil if none was silent.
func currentSurvey(options []kgo.Opt) *survey {
	for _, opt := range options {
		if tie, ok := opt.(seedsOption); ok {
			if found := tie.seeds.last.Load(); found.anySilent() && time.Now().Before(found.expires) {
				return found
			}
		}
	}
	return nil
}

func (s *survey) anySilent() bool { return s != nil && len(s.responsive) < len(s.all) }

// restoreLater gives the silent seeds back to a client when the survey expires, since one day they
// may be its only way to the cluster.
func (s *survey) restoreLater(client *kgo.Client) {
	expiry, cancel := context.WithDeadline(client.Context(), s.expires)
	context.AfterFunc(expiry, func() {
		cancel()
		_ = client.UpdateSeedBrokers(s.all...)
	})
}
