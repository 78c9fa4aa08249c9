package streamotel_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/observe"
)

type codeError string

func (e codeError) Error() string     { return "refused" }
func (e codeError) ErrorType() string { return string(e) }

func (tm *telemetry) refuse(err error) {
	_, report := tm.observer.Begin(context.Background(), observe.Operation{Kind: observe.OperationSend, System: "kafka", Topic: "out"})
	report(alo.Failed, err)
}

func TestErrorTypeLooksThroughEveryWrapper(t *testing.T) {
	wrappers := []func(error) error{
		func(err error) error { return err },
		delegate.BadData,
		func(err error) error { return delegate.BadData(delegate.Unavailable(err)) },
		func(err error) error { return delegate.RetryAfter(err, time.Second) },
		func(err error) error { return broker.Denied(fmt.Errorf("send: %w", err), time.Time{}) },
		func(err error) error { return fmt.Errorf("%w: %w", broker.ErrSharedRefusal, err) },
		func(err error) error { return errors.Join(errDown, err) },
		func(err error) error { return &stream.StepError{Err: stream.MemberErrors{nil, err}} },
	}
	for want, err := range map[string]error{
		"BUSY":                          fmt.Errorf("%w: %w", broker.ErrRefused, codeError("BUSY")),
		"FULL":                          &fs.PathError{Err: codeError("FULL")},
		"NO_MATCHING_SUBSCRIBERS":       mqtt.ErrNoSubscribers,
		"*fs.PathError":                 &fs.PathError{Err: errDown},
		"context.deadlineExceededError": context.DeadlineExceeded,
		"panic":                         &stream.PanicError{Value: badError{}},
		"evicted":                       stream.ErrEvicted,
		"too_large":                     broker.ErrTooLarge,
		"_OTHER":                        errDown,
	} {
		tm := newTelemetry(t)
		for _, wrap := range wrappers {
			tm.refuse(wrap(err))
		}
		assert.EqualValues(t, len(wrappers), tm.sum("messaging.client.sent.messages", "error.type="+want), want)
		for _, span := range tm.ended("send") {
			assert.Contains(t, describe(span.Attributes()), "error.type="+want)
		}
	}
}

func TestErrorTypesAreBounded(t *testing.T) {
	tm := newTelemetry(t, metricsOnly)
	for i := range 200 {
		tm.refuse(codeError(strconv.Itoa(i)))
	}
	assert.EqualValues(t, 150, tm.sum("messaging.client.sent.messages", "error.type=_OTHER"))
	assert.Len(t, tm.collect()["messaging.client.operation.duration"], 51)
}
