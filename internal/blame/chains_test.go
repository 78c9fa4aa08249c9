//go:build integration

package blame

import (
	"errors"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// chain is a column of the table: a way to handle errors that catches all of them.
type chain struct {
	name string
	// skips is set if poison is dropped, and not dead-lettered.
	skips bool
	// delegates is set if the source needs a delegator that sends dead letters.
	delegates bool
	cover     func(s results, deadLetters delegate.Endpoint) results
}

// results is a stream whose last step has sent its elements.
type results = stream.Stream[struct{}]

// These are an application's own errors, which no step of the table returns.
var errInvalid, errDown = errors.New("invalid order"), errors.New("the database is down")

var chains = []chain{
	{name: "Skip", skips: true, cover: func(s results, _ delegate.Endpoint) results {
		return s.OnError(delegate.Skip())
	}},
	{name: "MoveTo", cover: func(s results, dlq delegate.Endpoint) results {
		return s.OnError(delegate.MoveTo(dlq))
	}},
	{name: "Retry then MoveTo", cover: func(s results, dlq delegate.Endpoint) results {
		return s.OnError(delegate.Retry(3), delegate.MoveTo(dlq))
	}},
	{name: "Retry then Skip", skips: true, cover: func(s results, _ delegate.Endpoint) results {
		return s.OnError(delegate.Retry(3), delegate.Skip())
	}},
	{name: "MoveTo but for ErrConfig", cover: func(s results, dlq delegate.Endpoint) results {
		return s.OnError(delegate.MoveTo(dlq).Exclude(delegate.Is(stream.ErrConfig)))
	}},
	{name: "production by hand", cover: func(s results, dlq delegate.Endpoint) results {
		return s.OnError(
			delegate.MoveTo(dlq).ApplyTo(codec.IsBadData).ApplyTo(delegate.Is(errInvalid)),
			delegate.Hold().ApplyTo(delegate.Is(errDown)),
			delegate.Retry(3).WithExponentialDelay(100*time.Millisecond, 2, time.Second).WithJitter(0.2),
			delegate.MoveTo(dlq).WithBudget(20, time.Minute),
			delegate.Hold(),
		).ResubscribeOnError("table")
	}},
	{name: "Production", cover: func(s results, dlq delegate.Endpoint) results {
		return s.OnError(delegate.Production(dlq))
	}},
	{name: "OnErrorDelegate", delegates: true, cover: func(s results, _ delegate.Endpoint) results {
		return s.OnErrorDelegate().ResubscribeOnError("table", stream.Backoff(time.Second, 4*time.Second))
	}},
}
