package service

import (
	"log/slog"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestARepeatWithinASecondIsTheSameSignal(t *testing.T) {
	for gap, want := range map[time.Duration]error{0: nil, 999 * time.Millisecond: nil, time.Second: ErrSecondSignal} {
		synctest.Test(t, func(t *testing.T) {
			signals, done := make(chan os.Signal, 2), make(chan error, 1)
			signals <- os.Interrupt
			time.AfterFunc(gap, func() { signals <- os.Interrupt })
			drain := func() { time.AfterFunc(time.Minute, func() { done <- nil }) }
			s := service{log: slog.New(slog.DiscardHandler)}
			assert.Equal(t, want, s.await(done, signals, drain), gap)
		})
	}
}
