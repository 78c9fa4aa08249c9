package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/stream"
)

// LagLimits say when another consumer group is too far behind. See [LagSignal].
type LagLimits struct {
	// Group and Topics say whose lag counts, as for [GroupLag]. Required.
	Group  string   `env:"GROUP"`
	Topics []string `env:"TOPICS"`
	// High is the lag above which the definition stops, and Low that at or below which it
	// starts again. High must be greater than Low.
	High int64 `env:"HIGH"`
	Low  int64 `env:"LOW"`
	// Interval is the wait between readings. The default is 10 s.
	Interval time.Duration `env:"INTERVAL"`
	// Patience is how long the definition goes on running while the lag cannot be read.
	// The default is 1 min.
	Patience time.Duration `env:"PATIENCE"`
}

// LagSignal returns a signal that runs a definition only while another group keeps up, such
// as the one that reads its output. The first reading starts it unless the lag is above High.
//
// While the lag cannot be read, the error shows in the definition's status, nothing is
// started, and what is running stops once the patience has run out. A mistake in the limits,
// or a topic that is missing at the first reading, fails the definition.
func LagSignal(config Config, limits LagLimits) stream.Signal {
	interval, patience := cmp.Or(limits.Interval, 10*time.Second), cmp.Or(limits.Patience, time.Minute)
	return func(ctx context.Context) iter.Seq2[bool, error] {
		return func(yield func(bool, error) bool) {
			if limits.Low < 0 || limits.High <= limits.Low || interval < 0 || patience < 0 {
				yield(false, fault.ConfigError("LagSignal needs 0 <= Low < High and no negative duration, but has %+v", limits))
				return
			}
			var (
				run      bool
				bound    = limits.High // the greatest lag at which it runs next
				lastRead time.Time
			)
			for {
				reading, cancel := context.WithTimeout(ctx, max(patience, interval))
				lag, err := GroupLag(reading, config, limits.Group, limits.Topics...)
				cancel()
				if err == nil {
					if run, lastRead, bound = lag <= bound, time.Now(), limits.Low; run {
						bound = limits.High
					}
				} else {
					if !lastRead.IsZero() && errors.Is(err, stream.ErrConfig) {
						err = delegate.Unavailable(err) // the settings have worked, so the topic may come back
					}
					err = fmt.Errorf("reading the lag of group %q: %w", limits.Group, err)
					run = run && time.Since(lastRead) < patience
				}
				if ctx.Err() != nil || !yield(run, err) {
					return
				}
				select {
				case <-ctx.Done():
					return
				case <-time.After(interval):
				}
			}
		}
	}
}
