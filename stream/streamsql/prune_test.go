//go:build integration

package streamsql_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream/streamsql"
)

// pass makes every record older, as if that many days had passed.
func (b *bank) pass(days int) {
	b.exec(fmt.Sprintf(`UPDATE aloe_inbox_v1 SET recorded_at = recorded_at - interval '%d days'`, days))
}

func (b *bank) deliver(payments ...int) {
	b.Helper()
	require.NoError(b, streamsql.Consume(identified(payments...), b.inbox, b.book).Run(b.Context()))
}

func TestRecordsLastForTheRetention(t *testing.T) {
	eachDriver(t, func(t *testing.T, b *bank) {
		other := b.inbox
		other.Name = "other"
		require.NoError(t, streamsql.Consume(identified(0), other, nothing).Run(t.Context()))
		for day := range 40 {
			b.deliver(day, max(day-14, 0), max(day-13, 0))
			b.pass(1)
			b.exec(`UPDATE aloe_inbox_v1 SET recorded_at = recorded_at + interval '1 minute'`)
		}
		assert.Equal(t, upTo(40), b.booked())
		assert.LessOrEqual(t, b.recorded(), 17+1)
		assert.Equal(t, []int{1}, b.ints(`SELECT count(*) FROM aloe_inbox_v1 WHERE name = 'other'`))
	})
}

func TestTheLastRecordsOutliveAStopOfAnyLength(t *testing.T) {
	b := newBank(t)
	b.deliver(1, 2)
	b.pass(365)
	b.deliver(3)
	b.pass(6)
	b.deliver(1, 2)
	assert.Equal(t, []int{1, 2, 3}, b.booked())

	b.pass(2)
	b.deliver(3)
	assert.Equal(t, 1, b.recorded())
}

func TestPruningKeepsUpWithLoad(t *testing.T) {
	b, most := newBank(t), 0
	s := streamsql.ConsumeBatches(identified(upTo(30_000)...), b.inbox, 2500, time.Hour, nothing)
	require.NoError(t, s.OnAck(func(payment int) {
		if payment%2500 == 0 {
			most = max(most, b.recorded())
			b.pass(8)
		}
	}).Run(t.Context()))
	assert.LessOrEqual(t, most, 2*2500)
}
