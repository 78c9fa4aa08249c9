package state

import (
	"fmt"
	"regexp"
	"time"

	"github.com/aloestream/aloe/stream"
)

const defaultMaxBytes = 512 << 20

// Option configures one operator.
type Option func(*settings)

// MaxBytes limits the memory of the store, in all the partitions that one subscription has. The default
// is 512 MiB. Past it the stream stops with [ErrFull].
func MaxBytes(n int64) Option { return func(s *settings) { s.maxBytes = n } }

// ExpireAfter has [Aggregate] forget a key that has not been changed for d, by the clock. That emits nothing.
func ExpireAfter(d time.Duration) Option { return func(s *settings) { s.expiry, s.expires = d, true } }

// Step passes options, such as [stream.Timeout], to the operator's step. Its default name is that of the
// operator and its store, such as "Window(sales)".
func Step(opts ...stream.StepOption) Option {
	return func(s *settings) { s.step = append(s.step, opts...) }
}

type settings struct {
	name     string
	maxBytes int64
	expiry   time.Duration
	expires  bool
	step     []stream.StepOption
}

var storeName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,100}$`)

// newSettings checks what all operators have. complete says that none of their functions is nil.
func newSettings(operator, store string, complete bool, opts []Option) (settings, error) {
	s := settings{name: store, maxBytes: defaultMaxBytes, step: []stream.StepOption{stream.Named(fmt.Sprintf("%s(%s)", operator, store))}}
	for _, opt := range opts {
		opt(&s)
	}
	switch {
	case !storeName.MatchString(store):
		return s, configError(store, "a name has 1 to 100 letters, digits, dashes and underscores")
	case !complete:
		return s, configError(store, "%s was given a nil function", operator)
	case s.maxBytes <= 0:
		return s, configError(store, "MaxBytes, %d, is not positive", s.maxBytes)
	case s.expires && s.expiry <= 0:
		return s, configError(store, "the time after which keys expire, %v, is not positive", s.expiry)
	}
	return s, nil
}
