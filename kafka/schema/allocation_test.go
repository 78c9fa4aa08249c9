//go:build !race

package schema_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
)

// Under the race detector, sync.Pool drops values on purpose.
func TestOnlyThePayloadIsAllocated(t *testing.T) {
	s := newServer(t)
	registry, in, out, ctx := s.client(), s.written(paymentAvro, aPayment), new(kafka.Record), t.Context()
	setValue, err := schema.ValueEncoder[Payment](ctx, registry, schema.Output{Topic: topic})
	require.NoError(t, err)
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _, err = schema.DecodeValue[Payment](ctx, registry, in) }))
	require.NoError(t, err)
	assert.EqualValues(t, 1, testing.AllocsPerRun(1000, func() { err = setValue(out, aPayment) }))
	require.NoError(t, err)
}
