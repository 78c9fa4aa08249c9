package main

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestBadOrdersAreDeadLettered(t *testing.T) {
	unknown := &kafka.Record{Value: []byte(`{"id":"1","item":"triffid","quantity":1}`)}
	broken := &kafka.Record{Value: []byte(`{"id":"2","it`)}
	good := &kafka.Record{Value: []byte(`{"id":"3","item":"fern","quantity":2}`)}
	source := streamtest.NewSource(unknown, broken, good)
	sender := streamtest.NewSender[*kafka.Record]("")

	if err := pricing(source.Stream(), sender).Run(t.Context()); err != nil {
		t.Fatal(err)
	}

	streamtest.AssertOutcome(t, source, alo.Moved, unknown, broken)
	streamtest.AssertOutcome(t, source, alo.Processed, good)
	want := `{"id":"3","item":"fern","quantity":2,"cents":1600}`
	if got := string(sender.Sent()[0].Value); got != want {
		t.Errorf("sent %s, want %s", got, want)
	}
}

func TestAnOutageIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewSource(&kafka.Record{Value: []byte(`{"id":"1","item":"fern","quantity":2}`)})
		sender := streamtest.NewSender[*kafka.Record]("")
		sender.Refuse(func(*kafka.Record) error { return delegate.Unavailable(errors.New("the broker is down")) })
		time.AfterFunc(time.Hour, func() { sender.Refuse(nil) })
		quiet := stream.WithLogger(slog.New(slog.DiscardHandler))

		if err := pricing(source.Stream(), sender).Run(t.Context(), quiet); err != nil {
			t.Fatal(err)
		}

		streamtest.AssertOutcome(t, source, alo.Processed)
	})
}
