package schema_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestOneLookupServesAllLanes(t *testing.T) {
	s := newServer(t)
	registry, r := s.client(), s.written(paymentAvro, aPayment)
	var lanes sync.WaitGroup
	for range 100 {
		lanes.Go(func() { assert.Equal(t, aPayment, decoded[Payment](t, registry, r)) })
	}
	lanes.Wait()
	assert.Equal(t, []string{"GET /schemas/ids/1"}, s.asked())
}

func TestTheCacheIsBoundedByText(t *testing.T) {
	s := newServer(t)
	registry := s.client()
	s.answerWith(status(200, fmt.Sprintf(`{"schemaType":"PROTOBUF","schema":%q}`, strings.Repeat(" ", 12<<20))))
	for _, id := range []int{1, 2, 3, 3, 1} {
		assert.ErrorContains(t, failure[Payment](t, registry, framed(id)), "no type of that format")
	}
	assert.Equal(t, []string{"GET /schemas/ids/1", "GET /schemas/ids/2", "GET /schemas/ids/3", "GET /schemas/ids/1"}, s.asked())
}

func TestARegistryThatIsDownIsUnavailable(t *testing.T) {
	s := newServer(t)
	r := s.written(paymentAvro, aPayment)
	for _, code := range []int{500, 502, 503, 429, 408} {
		s.answerWith(status(code, `{"error_code":40403,"message":"Schema not found"}`))
		assert.Equal(t, fault.Unavailable, fault.Of(failure[Payment](t, s.client(), r)), code)
	}

	s.answerWith(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	assert.Equal(t, 7*time.Second, fault.RetryAfter(failure[Payment](t, s.client(), r)))

	s.answerWith(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	assert.Equal(t, fault.Unavailable, fault.Of(failure[Payment](t, connect(t, schema.Config{URL: s.URL(), Timeout: time.Millisecond}), r)))
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := schema.DecodeValue[Payment](ctx, s.client(), r)
	assert.Equal(t, fault.Unavailable, fault.Of(err), "a step's timeout is not the record's fault")
	err = schema.Decode[Payment](streamtest.NewSource(r).Stream(), s.client(), stream.Timeout(time.Millisecond)).Run(t.Context())
	assert.ErrorIs(t, err, context.DeadlineExceeded)

	registry := s.client()
	s.Close()
	assert.Equal(t, fault.Unavailable, fault.Of(failure[Payment](t, registry, r)))
	assert.Equal(t, fault.Unavailable, fault.Of(refusal[Payment](t, registry, schema.Output{Topic: topic})))
}

func TestAFailureToReadReferencesOrVersionsIsNotKept(t *testing.T) {
	type later struct {
		First Payment `avro:"first"`
		Note  string  `avro:"note"`
	}
	s := newServer(t)
	s.add(sr.TypeAvro, "payment", paymentAvro)
	ref := schema.Reference{Name: "shop.Payment", Subject: "payment", Version: 1}
	r := framed(s.add(sr.TypeAvro, "pair", record("Pair", `"first":"Payment"`), ref), avroBody(t, paymentAvro, aPayment)...)
	s.add(sr.TypeAvro, "pair", record("Pair", `"first":"Payment"`, `"note":"string","default":"none"`), ref)
	var failed sync.Map
	s.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if _, before := failed.LoadOrStore(r.URL.Path, true); before {
			return false
		}
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	registry := s.client()
	for range 5 { // the schema, its reference, its subjects, their versions, and the newest of those
		require.Equal(t, fault.Unavailable, fault.Of(failure[later](t, registry, r)))
	}
	assert.Equal(t, later{aPayment, "none"}, decoded[later](t, registry, r))
}

func TestTheNextURLIsTriedWhileOneIsDown(t *testing.T) {
	down, up := newServer(t), newServer(t)
	down.answerWith(status(503, ""))
	registry := connect(t, schema.Config{URL: down.URL() + ", " + up.URL()})
	assert.Equal(t, aPayment, decoded[Payment](t, registry, up.written(paymentAvro, aPayment)))
}

func TestASchemaThatCannotBeParsedIsNotTheRecordsFault(t *testing.T) {
	s := newServer(t)
	assert.Equal(t, fault.Config, fault.Of(failure[Payment](t, s.client(), framed(s.addAvro(`{"type":"novel"}`)))))
}

func TestAnUnknownIDIsBadDataUntilItIsRegistered(t *testing.T) {
	s := newServer(t)
	s.addAvro(refundAvro)
	synctest.Test(t, func(t *testing.T) {
		registry, r := s.client(), framed(2, avroBody(t, paymentAvro, aPayment)...)
		r.Timestamp = time.Now().Add(-time.Hour)
		for range 1000 {
			err := failure[Payment](t, registry, r)
			require.ErrorIs(t, err, schema.ErrUnknownID)
			require.Equal(t, fault.BadData, fault.Of(err))
		}
		assert.Equal(t, []string{"GET /schemas/ids/2", "GET /schemas/ids/2", "GET /subjects"}, s.asked())

		s.addAvro(paymentAvro)
		r.Timestamp = time.Now()
		assert.Equal(t, aPayment, decoded[Payment](t, registry, r), "what the registry said before the record was written does not count")

		old := framed(3, 0)
		require.ErrorIs(t, failure[int](t, registry, old), schema.ErrUnknownID)
		s.addAvro(`"int"`)
		time.Sleep(time.Second)
		assert.Zero(t, decoded[int](t, registry, old))
	})
}

func TestANodeThatLagsIsAskedAgainAboutANewRecord(t *testing.T) {
	s := newServer(t)
	r := s.written(paymentAvro, aPayment)
	for _, age := range []time.Duration{0, time.Hour} { // A record may carry the time of its event.
		s.answerWith(notFound)
		synctest.Test(t, func(t *testing.T) {
			r.Timestamp = time.Now().Add(-age)
			time.AfterFunc(300*time.Millisecond, func() { s.answerWith(nil) })
			assert.Equal(t, aPayment, decoded[Payment](t, s.client(), r))
		})
	}
}

var notFound = status(404, `{"error_code":40403,"message":"Schema not found"}`)

type paymentWithCurrency struct {
	Payment
	Currency string `avro:"currency"`
}

// needingHistory returns a record whose currency is in another version. The first request for path gets the given answer.
func needingHistory(s *server, path string, answer http.HandlerFunc) *kafka.Record {
	s.addAvro(record("Payment", `"id":"string"`, `"cents":"long"`, `"currency":"string","default":"EUR"`))
	var answered atomic.Bool
	s.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		first := r.URL.Path == path && !answered.Swap(true)
		if first {
			answer(w, r)
		}
		return first
	})
	return s.written(paymentAvro, aPayment)
}

func TestANodeThatLagsDoesNotHideADefault(t *testing.T) {
	for _, path := range []string{"/schemas/ids/2/versions", "/subjects/payments-value/versions/1"} {
		s := newServer(t)
		registry, r := s.client(), needingHistory(s, path, notFound)
		assert.Equal(t, fault.Unavailable, fault.Of(failure[paymentWithCurrency](t, registry, r)))
		assert.Equal(t, "EUR", decoded[paymentWithCurrency](t, registry, r).Currency)
	}
}

func TestARightThatHasNeverWorkedStopsTheStream(t *testing.T) {
	s := newServer(t)
	source := streamtest.NewSource(needingHistory(s, "/subjects/payments-value/versions", status(403, "")))
	err := schema.Decode[paymentWithCurrency](source.Stream(), s.client()).OnError(delegate.MoveTo(streamtest.NewEndpoint("dead"))).Run(t.Context())
	assert.ErrorIs(t, err, stream.ErrConfig)
}

func TestAnotherRegistryIsNotBlamedOnEveryRecord(t *testing.T) {
	s := newServer(t)
	known := framed(s.add(sr.TypeAvro, "shop.Payment", paymentAvro), avroBody(t, paymentAvro, aPayment)...)
	registry := s.client()
	for range 100 {
		require.ErrorIs(t, failure[Payment](t, registry, framed(7)), schema.ErrUnknownID)
	}
	err := failure[Payment](t, registry, framed(7))
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.NotErrorIs(t, err, delegate.ErrBadData)

	decoded[Payment](t, registry, known)
	assert.ErrorIs(t, failure[Payment](t, registry, framed(7)), schema.ErrUnknownID, "it is the right registry after all")
}

func TestARegistryOfAnotherEnvironmentIsNotBlamedOnEveryRecord(t *testing.T) {
	s := newServer(t)
	ownTopic, byName := s.written(refundAvro, aRefund), framed(s.add(sr.TypeAvro, "shop.Customer", record("Customer", `"name":"string"`)), 0)
	otherTopic := framed(s.add(sr.TypeAvro, "parcels-value", record("Parcel", `"grams":"int"`)), 0)
	otherVersion, otherJSON := framed(s.addAvro(paymentAvro), 0xff), framed(s.add(sr.TypeJSON, "letters-value", `{}`), 0xff)
	unlinked := framed(s.add(sr.TypeProtobuf, "boxes-value", `message Box {}`), 0)
	synctest.Test(t, func(t *testing.T) {
		registry := s.client()
		blamed := func(r *kafka.Record) (n int) {
			for n < 20_000 && fault.Of(errorOf[Payment](t, registry, r)) == fault.BadData {
				n++
			}
			return n
		}
		assert.Equal(t, 10_000, blamed(otherVersion))
		assert.Equal(t, 100, blamed(otherJSON))
		assert.Equal(t, 100, blamed(unlinked))
		assert.Equal(t, 10_000, blamed(framed(7)))
		assert.Equal(t, 100, blamed(otherTopic))
		assert.ErrorIs(t, failure[Payment](t, registry, otherTopic), stream.ErrConfig)
		assert.Equal(t, 20_000, blamed(ownTopic), "a topic may carry types that the program does not want")
		assert.Equal(t, 20_000, blamed(byName))
		decoded[Refund](t, registry, ownTopic)
		assert.Equal(t, 20_000, blamed(otherTopic))
		assert.Less(t, len(s.asked()), 30)
	})
}

func TestJunkIDsNeitherFloodTheRegistryNorHideAValidOne(t *testing.T) {
	s := newServer(t)
	s.addAvro(refundAvro)
	synctest.Test(t, func(t *testing.T) {
		registry, began := s.client(), time.Now()
		for id := range 250 {
			require.ErrorIs(t, failure[Payment](t, registry, framed(9000+id)), schema.ErrUnknownID)
		}
		assert.Less(t, len(s.asked()), 270)
		assert.InDelta(t, 9.5, time.Since(began).Seconds(), 1, "about ten IDs wait for a node that lags, and then there are 50 lookups a second")

		s.SeedSchema("hidden", 1, 5000, sr.Schema{Schema: paymentAvro})
		assert.Equal(t, aPayment, decoded[Payment](t, registry, framed(5000, avroBody(t, paymentAvro, aPayment)...)))
		assert.NotContains(t, s.asked(), "GET /schemas")
	})
}
