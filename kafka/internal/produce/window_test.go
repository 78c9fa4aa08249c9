package produce

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestWindowFollowsTheNetworkAndTheTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r roundTrip
		mebibytesAfter := func(period time.Duration, took ...time.Duration) int64 {
			for began := time.Now(); time.Since(began) < period; time.Sleep(100 * time.Millisecond) {
				for _, d := range took {
					r.OnBrokerE2E(kgo.BrokerMetadata{}, kmsg.Produce.Int16(), kgo.BrokerE2E{ReadWait: d})
				}
				r.OnBrokerE2E(kgo.BrokerMetadata{}, kmsg.Metadata.Int16(), kgo.BrokerE2E{})
				r.OnBrokerE2E(kgo.BrokerMetadata{}, kmsg.Produce.Int16(), kgo.BrokerE2E{WriteErr: io.EOF})
			}
			return r.window(1) >> 20
		}
		assert.Equal(t, []int64{4 << 20, 6 << 20, 16 << 20}, []int64{r.window(1), r.window(24), r.window(200)})
		assert.EqualValues(t, 8, mebibytesAfter(time.Millisecond, 8*time.Millisecond))
		assert.EqualValues(t, 4, mebibytesAfter(time.Minute, time.Millisecond, 50*time.Millisecond), "queueing does not count")
		assert.EqualValues(t, 16, mebibytesAfter(2*roundTripMemory, time.Second))
	})
}
