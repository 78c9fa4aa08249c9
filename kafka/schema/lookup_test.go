package schema_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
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
		assert.ErrorIs(t, failure[Payment](t, registry, framed(id)), schema.ErrOtherType)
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
		assert.Equal(t, []string{"GET /schemas/ids/2", "GET /subjects"}, s.asked())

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
	s.answerWith(status(404, `{"error_code":40403,"message":"Schema not found"}`))
	synctest.Test(t, func(t *testing.T) {
		r.Timestamp = time.Now()
		time.AfterFunc(300*time.Millisecond, func() { s.answerWith(nil) })
		assert.Equal(t, aPayment, decoded[Payment](t, s.client(), r))
	})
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
	synctest.Test(t, func(t *testing.T) {
		registry := s.client()
		blamed := func(r *kafka.Record) (n int) {
			for n < 20_000 && fault.Of(errorOf[Payment](t, registry, r)) == fault.BadData {
				n++
			}
			return n
		}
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

func TestJunkIDsDoNotFloodTheRegistry(t *testing.T) {
	for name, c := range map[string]struct {
		junk, mostRequests int
		longest            time.Duration
		intercept          func(w http.ResponseWriter, r *http.Request) bool
	}{
		"it lists its schemas": {20_000, 20, 0, func(http.ResponseWriter, *http.Request) bool { return false }},
		"it says its highest ID": {20_000, 15, 0, func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Query().Has("fetchMaxId") {
				fmt.Fprint(w, `{"schema":"\"int\"","maxId":1}`)
			}
			return r.URL.Query().Has("fetchMaxId")
		}},
		"it does neither": {250, 260, 4 * time.Second, func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/schemas" {
				w.WriteHeader(http.StatusNotFound)
			}
			return r.URL.Path == "/schemas"
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.addAvro(paymentAvro)
			s.Intercept(c.intercept)
			synctest.Test(t, func(t *testing.T) {
				registry, random, began := s.client(), rand.New(rand.NewPCG(1, 2)), time.Now()
				for range c.junk {
					require.ErrorIs(t, failure[Payment](t, registry, framed(1000+random.IntN(1<<30))), schema.ErrUnknownID)
				}
				assert.LessOrEqual(t, len(s.asked()), c.mostRequests)
				assert.InDelta(t, c.longest, time.Since(began), float64(100*time.Millisecond), "past a burst of 50, there are 50 lookups a second")
				assert.Equal(t, aRefund, decoded[*Refund](t, registry, s.written(refundAvro, aRefund)), "a new schema is still found")
			})
		})
	}
}

func TestAListThatIsCutShortDoesNotGiveTheHighestID(t *testing.T) {
	s := newServer(t)
	s.addAvro(refundAvro)
	s.SeedSchema("the-last-subject", 1, 5000, sr.Schema{Schema: paymentAvro})
	s.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "limit=1000", "limit=1", 1)
		return false
	})
	registry := s.client()
	for id := range 20 {
		require.ErrorIs(t, failure[Payment](t, registry, framed(9000+id)), schema.ErrUnknownID)
	}
	decoded[Refund](t, registry, framed(1, 0, 0))
	assert.Equal(t, aPayment, decoded[Payment](t, registry, framed(5000, avroBody(t, paymentAvro, aPayment)...)))
}
