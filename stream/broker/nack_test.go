package broker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/stream/broker"
)

func TestNackMode(t *testing.T) {
	const emit, requeue, reject = broker.NackEmit, broker.NackRequeue, broker.NackReject
	for err, want := range map[error][3]broker.NackMode{
		errBad:                           {emit, requeue, reject},
		fault.Requeue(errBad, time.Hour): {requeue, requeue, requeue},
		delegate.Unavailable(errBad):     {emit, requeue, requeue},
		delegate.ErrConfig:               {emit, emit, emit},
	} {
		assert.Equal(t, want, [3]broker.NackMode{emit.For(err), requeue.For(err), reject.For(err)}, "%#v", err)
	}
	assert.Equal(t, time.Hour, broker.NackDelay(fault.Requeue(errBad, time.Hour)))

	var mode broker.NackMode
	require.NoError(t, mode.UnmarshalText([]byte(" Reject ")))
	assert.Equal(t, reject, mode)
	require.EqualError(t, mode.UnmarshalText([]byte("drop")), `"drop" is none of emit, requeue, reject`)
	require.Error(t, broker.NackMode(3).Validate())
}
