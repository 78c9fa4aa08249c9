package dlq

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/stream/observe"
)

func TestAnAbsentBrokerIsNotAnEmptySession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lost, start := errors.New("connection lost"), time.Now()
		w := &drainWatch{idle: DefaultIdle, end: func() {}}
		w.poll(t.Context(), func() observe.Status {
			return observe.Status{Started: true, Lanes: make([]observe.LaneStatus, 1), Problems: []error{lost}}
		})
		assert.Equal(t, lost, w.outage)
		assert.Equal(t, patience, time.Since(start))
	})
}
