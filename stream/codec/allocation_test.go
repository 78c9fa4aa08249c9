//go:build !race

package codec_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream/codec"
)

// Under the race detector, sync.Pool drops values on purpose.
func TestOnlyThePayloadIsAllocated(t *testing.T) {
	type shipment struct {
		ID, Parcels int
		Wait        time.Duration
	}
	var (
		decode, payload = codec.JSON[shipment](), []byte(`{"ID":1000,"Parcels":2,"Wait":3}`)
		value           shipment
		err             error
	)
	assert.Zero(t, testing.AllocsPerRun(1000, func() { value, err = decode(payload) }))
	require.NoError(t, err)
	assert.EqualValues(t, 1, testing.AllocsPerRun(1000, func() { _, err = codec.ToJSON(value) }))
	require.NoError(t, err)
}
