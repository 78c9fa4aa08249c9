package broker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestRedact(t *testing.T) {
	for address, want := range map[string]string{
		"host:9092":                           "host:9092",
		"me:se/cret@host:9092":                "host:9092",
		"me:se://cret@host":                   "host",
		" wss://me:secret@host/a?t=secret\n":  "wss://host",
		"amqp://me:se@cret@host:5672":         "amqp://host:5672",
		"amqp://me:1/secret@host":             "amqp://(hidden)",
		"https://host/queue?token=top@secret": "https://(hidden)",
	} {
		assert.Equal(t, want, broker.Redact(address))
	}
}

func TestPEMTextInPlaceOfAFileIsNeverShown(t *testing.T) {
	config := broker.TLS{KeyFile: "-----BEGIN PRIVATE KEY-----\nsecret"}
	text, err := json.Marshal(config)
	require.NoError(t, err)
	_, err = config.Load("host")
	require.Error(t, err)
	assert.NotContains(t, string(text)+err.Error(), "secret")
}

func TestBackoffStartsOverOnlyAfterALastingConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b broker.Backoff
		expect := func(milliseconds time.Duration) {
			t.Helper()
			assert.InEpsilon(t, milliseconds*time.Millisecond*9/10, b.Next(), 0.12)
		}
		for _, wait := range []time.Duration{100, 200, 400, 800, 1600, 3000, 3000} {
			expect(wait)
		}
		b.Connected()
		time.Sleep(9 * time.Second)
		expect(3000)
		time.Sleep(time.Minute)
		expect(3000)
		b.Connected()
		time.Sleep(10 * time.Second)
		expect(100)
	})
}

func TestReconnectGivesUpOnlyOnWhatNeverWorked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		never := broker.Denied(errBad, time.Time{})
		outcomes := []error{errBad, broker.Denied(errBad, time.Now()), nil, never}
		connect := func() (err error) {
			err, outcomes = outcomes[0], outcomes[1:]
			return err
		}
		require.NoError(t, fromSource(func(ctx context.Context, out *broker.Outlet[int]) error {
			var b broker.Backoff
			assert.NoError(t, out.Reconnect(ctx, &b, errBad, connect))
			assert.Equal(t, never, out.Reconnect(ctx, &b, errBad, connect))
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			assert.ErrorIs(t, out.Reconnect(ctx, &b, errBad, func() error { return errBad }), context.DeadlineExceeded)
			return nil
		}).Run(t.Context(), quiet))
	})
}

func TestBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b broker.Budget
		b.Take(15)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, b.WaitBelow(ctx, 10), context.DeadlineExceeded)

		woken := make(chan error, 1)
		go func() { woken <- b.WaitBelow(t.Context(), 10) }()
		b.Release(5)
		synctest.Wait()
		require.Empty(t, woken)
		b.Release(1)
		require.NoError(t, <-woken)
	})
}

func TestNacknowledge(t *testing.T) {
	nack := func(f func(context.Context, int, error) error) error {
		return broker.Nacknowledge(t.Context(), f, func() int { return 1 }, errBad)
	}
	assert.Equal(t, errBad, nack(nil))
	assert.NoError(t, nack(func(context.Context, int, error) error { return nil }))
	assert.Equal(t, errBad, nack(func(_ context.Context, _ int, cause error) error { return cause }))
	err := nack(func(context.Context, int, error) error { panic("oops") })
	assert.ErrorIs(t, err, errBad)
	assert.ErrorAs(t, err, new(*stream.PanicError))
}

func TestSendAndWaitTakesTheFirstAnswer(t *testing.T) {
	result, err := broker.SendAndWait(t.Context(), func(promise broker.Promise[int]) {
		promise.Resolve(1, nil)
		promise.Resolve(2, errBad)
	})
	require.NoError(t, err)
	assert.Equal(t, 1, result)
}

func TestEndpointSendsRefusedLettersAloneAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errDown := errors.New("down")
		var alone []string
		m := &manual{alone: func(letter alo.Message) error {
			if text, _ := letter.Header(delegate.HeaderErrorMessage); len(text) > 0 && string(letter.Value) == "0" {
				return delegate.BadData(broker.ErrTooLarge)
			}
			alone = append(alone, string(letter.Value))
			return map[string]error{"1": delegate.BadData(errBad), "2": errDown}[string(letter.Value)]
		}}
		endpoint, outcomes := m.endpoint(), make([]error, 4)
		for i := range outcomes {
			failure := delegate.Failure{Err: errors.New(strings.Repeat("e", 1000)), Source: &alo.Message{Value: fmt.Append(nil, i)}}
			endpoint.Send(t.Context(), delegate.Letter(failure, "dead", 0), func(err error) { outcomes[i] = err })
		}
		for _, i := range []int{3, 2, 1} {
			m.answer(i, broker.ErrSharedRefusal)
			m.answer(i, nil) // A second answer does not count.
		}
		require.Empty(t, alone, "a letter overtook an earlier one")
		m.answer(0, broker.ErrTooLarge)
		m.answer(4, broker.ErrSharedRefusal) // After a success, letters 1 and 2 travel together.
		m.answer(5, broker.ErrUnsent)
		m.answer(6, broker.ErrSharedRefusal) // Letter 1 was the culprit, so 2 and 3 do.
		m.answer(7, broker.ErrUnsent)
		assert.Equal(t, []string{"0", "1", "2"}, alone)
		assert.Equal(t, []error{nil, delegate.BadData(errBad), errDown, errDown}, outcomes)
	})
}

func TestEndpointLetsNoWaitingLetterOvertakeAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errDown := errors.New("down")
		m := &manual{alone: func(alo.Message) error { time.Sleep(time.Minute); return errDown }}
		endpoint, outcomes := m.endpoint(), make(chan error, 2)
		send := func() { endpoint.Send(t.Context(), alo.Message{}, func(err error) { outcomes <- err }) }
		send()
		m.answer(0, broker.ErrSharedRefusal)
		send() // It waits while the first is sent alone.
		require.Len(t, m.answers, 1, "the second letter was sent, though the first has yet to be")
		assert.Equal(t, []error{errDown, errDown}, []error{<-outcomes, <-outcomes})

		send()
		m.answer(1, nil)
		assert.NoError(t, <-outcomes)
	})
}

func TestEndpointSendsNoLetterAgainWhoseContextHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var alone []string
		m := &manual{alone: func(letter alo.Message) error { alone = append(alone, string(letter.Value)); return nil }}
		revoked, revoke := context.WithCancel(t.Context())
		endpoint, outcomes := m.endpoint(), make([]error, 5)
		for i, ctx := range []context.Context{revoked, t.Context(), t.Context(), revoked, revoked} {
			endpoint.Send(ctx, alo.Message{Value: fmt.Append(nil, i)}, func(err error) { outcomes[i] = err })
		}
		revoke()
		for i := range outcomes {
			m.answer(i, broker.ErrSharedRefusal)
		}
		for i := len(outcomes); i < len(m.answers); i++ {
			m.answer(i, nil)
		}
		assert.Equal(t, []string{"1"}, alone)
		assert.Len(t, m.answers, len(outcomes)+1)
		gone := delegate.Unavailable(context.Canceled)
		assert.Equal(t, []error{gone, nil, nil, gone, gone}, outcomes)
	})
}

func TestAFullHistoryStillKnowsThatANameHasWorked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const room = 1 << 14
		var h broker.History[int]
		began := time.Now()
		for name := range room {
			h.Worked(name)
		}
		assert.Zero(t, h.Last(room))
		time.Sleep(time.Second)
		h.Worked(room)
		assert.Equal(t, time.Now(), h.Last(room))
		assert.Equal(t, began, h.Last(0))
	})
}

func TestFakeSender(t *testing.T) {
	send := func(given any) (results []string, err error) {
		sender := broker.FakeSender("nats", given, func(m int, to broker.Address) string { return fmt.Sprint(to.Topic, m) })
		err = stream.Send(streamtest.NewSource(1, 2, 3).Stream(), sender, func(m int) (int, error) { return m, nil }).
			Consume(func(_ context.Context, result string) error { results = append(results, result); return nil }).
			OnError(delegate.Skip()).Run(t.Context(), quiet)
		return results, err
	}
	fake := streamtest.NewSender[int]("out")
	fake.Refuse(func(m int) error { return map[int]error{2: errBad}[m] })
	results, err := send(fake)
	assert.NoError(t, err)
	assert.Equal(t, []string{"out1", "out3"}, results)

	for given, want := range map[any]string{nil: "nil sender", (*manual)(nil): "nil sender", "text": "Send takes a *nats.Sender or a streamtest.Sender, and not a string"} {
		_, err := send(given)
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, want)
	}
}
