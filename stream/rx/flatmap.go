package rx

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/stepname"
	"github.com/aloestream/aloe/stream"
)

// drainLimit is how long a cancelled Observable has to close its channel.
const drainLimit = 100 * time.Millisecond

// ErrItemType marks an item whose value is not of the type that the stream carries.
var ErrItemType = errors.New("an item has the wrong type")

var errNilObservable = errors.New("the Observable is nil")

// FlatMap replaces each element with the items of the Observable that f returns, in order and
// on the same lane. The element is acked when the Observable has completed and its children
// are acked, so the pipeline may filter, skip and take as it likes.
//
// An error item, or an item that is not a U, is a failure of this step. A retry calls f again,
// and so repeats the children before the failure. See [stream.FlatMapSeq].
func FlatMap[U, T any](s stream.Stream[T], f func(context.Context, T) rxgo.Observable, opts ...stream.StepOption) stream.Stream[U] {
	if f == nil {
		return stream.FlatMapSeq[T, U](s, nil)
	}
	name := stepname.Of("rx.FlatMap", f)
	return stream.FlatMapSeq(s, func(ctx context.Context, v T) iter.Seq2[U, error] {
		return func(yield func(U, error) bool) {
			items(ctx, func(ctx context.Context) rxgo.Observable { return f(ctx, v) }, yield)
		}
	}, append([]stream.StepOption{stream.Named(name)}, opts...)...)
}

// Delegator returns a delegator that observes what f returns, and ignores its values.
// Completion acks the element. An error item passes the nack on.
func Delegator[T any](f func(ctx context.Context, value T, cause error) rxgo.Observable) delegate.ErrorDelegator[T] {
	if f == nil {
		return nil
	}
	return delegate.Func[T](func(ctx context.Context, v T, cause error) (failure error) {
		items(ctx, func(ctx context.Context) rxgo.Observable { return f(ctx, v, cause) }, func(_ any, err error) bool {
			failure = err
			return true
		})
		return failure
	})
}

// items yields the values of an Observable, up to its first error. Unless it yields an error,
// the Observable has really completed.
func items[U any](ctx context.Context, open func(context.Context) rxgo.Observable, yield func(U, error) bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	observable := open(ctx)
	if observable == nil {
		yield(*new(U), errNilObservable)
		return
	}
	observed := observable.Observe(rxgo.WithContext(ctx))
	for {
		item, ok := receive(ctx, observed)
		if !ok && item.E == nil {
			return
		}
		u, err := valueOf[U](item)
		if !yield(u, err) || err != nil {
			cancel()
			drain(observed)
			return
		}
	}
}

// receive returns the next item. At the end it returns false, with an error item if that end
// may have been caused by ctx.
func receive(ctx context.Context, observed <-chan rxgo.Item) (rxgo.Item, bool) {
	if ctx.Err() == nil {
		select {
		case item, ok := <-observed:
			if ok {
				return item, true
			}
		case <-ctx.Done():
		}
	}
	return rxgo.Error(ctx.Err()), false
}

// drain frees a producer that sends without looking at its context.
func drain(observed <-chan rxgo.Item) {
	ctx, cancel := context.WithTimeout(context.Background(), drainLimit)
	defer cancel()
	for open := true; open; {
		_, open = receive(ctx, observed)
	}
}

func valueOf[U any](item rxgo.Item) (U, error) {
	u, ok := item.V.(U)
	// An assertion fails for nil, which is yet a value of every interface type.
	if item.E != nil || ok || item.V == nil && any(u) == nil {
		return u, item.E
	}
	return u, fmt.Errorf("%w: %T, and not %v", ErrItemType, item.V, reflect.TypeFor[U]())
}
