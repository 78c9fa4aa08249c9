package broker

import (
	"context"
	"reflect"
)

// FakeSender is for an adapter's Send, when that has been given a sender that is not the adapter's own. It
// returns a streamtest.Sender as one whose confirmations are made by result. For anything else it returns a
// sender that stream.Send refuses with a configuration error.
func FakeSender[M, R any](system string, given any, result func(M, Address) R) Sender[M, R] {
	if v := reflect.ValueOf(given); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	fake, ok := given.(Sender[M, M])
	if !ok {
		return &fakeSender[M, R]{refusal: ConfigError(system, "Send takes a *%s.Sender or a streamtest.Sender, and not a %T", system, given)}
	}
	return &fakeSender[M, R]{Sender: fake, result: result}
}

type fakeSender[M, R any] struct {
	Sender[M, M]
	result  func(M, Address) R
	refusal error
}

func (s *fakeSender[M, R]) Check(ctx context.Context) error {
	if s.refusal != nil {
		return s.refusal
	}
	return s.Sender.Check(ctx)
}

func (s *fakeSender[M, R]) Send(ctx context.Context, m M, promise Promise[R]) {
	s.Sender.Send(ctx, m, NewPromise(func(sent M, err error) { promise.Resolve(s.confirm(sent, err)) }).In(promise.Series()))
}

func (s *fakeSender[M, R]) SendAlone(ctx context.Context, m M) (R, error) {
	return s.confirm(s.Sender.SendAlone(ctx, m))
}

func (s *fakeSender[M, R]) confirm(sent M, err error) (result R, _ error) {
	if err == nil {
		result = s.result(sent, s.Address(sent))
	}
	return result, err
}
