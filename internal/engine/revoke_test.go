package engine_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestARevocationWakesWhatIsSuspended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := scripted(func(_ context.Context, out outlet) {
			defer out.Suspend()()
			l, began := open(out, 1), time.Now()
			assert.False(t, out.Revoke(time.Minute, l))
			assert.Zero(t, time.Since(began))
		}).Consume(func(context.Context, int) error { return errors.New("it started") }).Run(t.Context(), quiet)
		assert.NoError(t, err)
	})
}

func TestAMoveWhoseLaneIsRevokedBeforeItIsSentIsNotReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, dlq := streamtest.NewSource(1), streamtest.NewEndpoint("dlq")
		time.AfterFunc(time.Second, func() { source.Revoke(0, time.Minute) })
		move := delegate.MoveTo(dlq).
			Transform(func(m alo.Message, _ error) alo.Message { time.Sleep(2 * time.Second); return m }).
			Publish(func(context.Context, delegate.Failure) { t.Error("published") })
		err := source.Stream().OnAck(func(int) { t.Error("acked") }).
			Check(func(int) error { return errors.New("bad") }).OnError(move).Run(t.Context(), quiet)
		require.NoError(t, err)
		assert.Empty(t, dlq.Sent())
		streamtest.AssertOutcome(t, source, alo.Abandoned)
	})
}
