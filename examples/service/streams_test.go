package main

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestShippingOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewSource(kafka.Decoded[order]{Value: order{ID: 1}})
		back := time.Now().Add(2 * time.Minute)
		config := shippingConfig{Orders: source.Stream(), Ship: func(context.Context, kafka.Decoded[order]) error {
			if time.Now().Before(back) {
				return errCourierBusy
			}
			return nil
		}}
		require.NoError(t, stream.Define("shipping", config, shipping).Run(t.Context()))
		streamtest.AssertAcked(t, source)
	})
}

func TestPricingDeadLettersABadOrder(t *testing.T) {
	source := streamtest.NewSource(
		&kafka.Record{Key: []byte("1"), Value: []byte(`{"id":1,"quantity":2}`)},
		&kafka.Record{Key: []byte("2"), Value: []byte(`{"id":2}`)},
	)
	sender := streamtest.NewSender[*kafka.Record]("")

	require.NoError(t, pricer{Orders: source.Stream(), Sender: sender, UnitCents: 250}.pipeline().Run(t.Context()))

	require.Len(t, sender.Sent(), 1)
	assert.JSONEq(t, `{"id":1,"quantity":2,"cents":500}`, string(sender.Sent()[0].Value))
	letters := sender.EndpointFor("orders.dlq").Sent()
	require.Len(t, letters, 1)
	assert.Equal(t, `2 {"id":2}`, string(letters[0].Key)+" "+string(letters[0].Value))
}
