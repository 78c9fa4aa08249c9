package produce

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTheWindowAfterAMebibyteIsConfirmed(t *testing.T) {
	const period = 30 * time.Second
	for name, c := range map[string]struct {
		took, pause time.Duration
		want        int64
	}{
		"at once":                     {want: 1 << 20},
		"in two periods":              {took: 2 * period, want: 1 << 19},
		"with a pause of two periods": {pause: 2 * period, want: 1 << 19},
		"in an hour":                  {took: time.Hour, want: initialWindow},
	} {
		synctest.Test(t, func(t *testing.T) {
			var (
				p      pace
				pauses throttle
			)
			p.update(0, period, pauses.end())
			time.Sleep(c.took)
			pauses.OnBrokerThrottle(kgo.BrokerMetadata{}, c.pause, true)
			pauses.OnBrokerThrottle(kgo.BrokerMetadata{}, time.Hour, false) // the response was late by that much
			p.update(1<<20, period, pauses.end())
			assert.Equal(t, c.want, p.window(maxWindow), name)
		})
	}
}
