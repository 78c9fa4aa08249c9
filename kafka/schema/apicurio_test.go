//go:build integration

package schema_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/internal/shoppb"
	"github.com/aloestream/aloe/kafka/schema/protobuf"
)

func TestApicurio(t *testing.T) {
	t.Parallel()
	url := testenv.NewApicurio(t)
	client := func(opts ...schema.Option) *schema.Registry { return connect(t, schema.Config{URL: url}, opts...) }
	admin, err := sr.NewClient(sr.URLs(url))
	require.NoError(t, err)

	t.Run("an empty registry is not the producers'", func(t *testing.T) {
		assert.Equal(t, fault.Config, fault.Of(failure[Payment](t, client(), framed(1, 0, 0))))
	})

	t.Run("evolution", func(t *testing.T) {
		type later struct {
			Payment
			Currency string `avro:"currency"`
		}
		assert.ErrorContains(t, refusal[Payment](t, client(), lookingUp), "the subject does not exist")
		old := encoded(t, client(schema.AvroType[Payment](paymentAvro)), registering, aPayment)
		require.NoError(t, admin.SetCompatibility(t.Context(), sr.SetCompatibility{Level: sr.CompatBackward}, topic+"-value")[0].Err)

		breaking := client(schema.AvroType[later](record("Payment", `"id":"string"`, `"cents":"long"`, `"currency":"string"`)))
		err := refusal[later](t, breaking, registering)
		assert.Equal(t, fault.Config, fault.Of(err))
		assert.ErrorContains(t, err, "incompatible")

		compatible := client(schema.AvroType[later](record("Payment", `"id":"string"`, `"cents":"long"`, `"currency":"string","default":"EUR"`)))
		newer := encoded(t, compatible, registering, later{aPayment, "USD"})
		assert.Equal(t, aPayment, decoded[Payment](t, client(), newer))
		assert.Equal(t, later{aPayment, "EUR"}, decoded[later](t, client(), old))
		assert.Equal(t, old, encoded(t, client(), lookingUp, aPayment))
	})

	t.Run("an unknown ID and a wrong URL", func(t *testing.T) {
		registry := client()
		for id := range 20 {
			assert.ErrorIs(t, failure[Payment](t, registry, framed(1000+id)), schema.ErrUnknownID)
		}
		for _, wrong := range []string{url + "/nothing", url[:len(url)-len("/apis/ccompat/v6")]} {
			assert.Equal(t, fault.Config, fault.Of(failure[Payment](t, connect(t, schema.Config{URL: wrong}), framed(1))))
		}
	})

	t.Run("Protobuf that was registered as text", func(t *testing.T) {
		_, err := admin.RegisterSchema(t.Context(), "money-value", sr.Schema{Type: sr.TypeProtobuf, Schema: protoFile(t, "money.proto")}, -1, -1)
		require.NoError(t, err)
		registry := client(protobuf.Type[*shoppb.Money]())
		r := encoded(t, registry, schema.Output{Topic: "money"}, protoPayment.GetAmount())
		assertProto(t, protoPayment.GetAmount(), decoded[*shoppb.Money](t, registry, r))
	})

	t.Run("with Confluent's client", func(t *testing.T) {
		e := &exchange{t: t, URL: url, Descriptors: [][]byte{}}
		e.offerAvroAndJSON(prefixedWays)
		e.run()
	})
}
