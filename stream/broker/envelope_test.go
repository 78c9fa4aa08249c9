package broker_test

import (
	"bytes"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/seeded"
	"github.com/aloestream/aloe/stream/broker"
)

func isText(b []byte) bool { return len(b) > 0 && utf8.Valid(b) }

var envelope = broker.Envelope{
	Name: "env", MaxAttributes: 3, IsText: isText,
	Allows: func(a broker.Attribute) bool { return isText([]byte(a.Name)) && len(a.Value) > 0 },
}

func attributes(namesAndValues ...string) (all []broker.Attribute) {
	for pair := range slices.Chunk(namesAndValues, 2) {
		all = append(all, broker.Attribute{Name: pair[0], Value: []byte(pair[1])})
	}
	return all
}

var (
	anyBytes = rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.Just([]byte("-")), rapid.SliceOfN(rapid.Byte(), 1, 8))
	anyName  = rapid.OneOf(rapid.SampledFrom([]string{"", "a", "b", "env", "!key", "@a", "t:a", "a b=c", "\xff"}), rapid.String())
)

func TestAnEnvelopeRestoresAnyContent(t *testing.T) {
	attribute := rapid.Custom(func(t *rapid.T) broker.Attribute {
		return broker.Attribute{Name: anyName.Draw(t, "name"), Value: anyBytes.Draw(t, "value"), Type: anyName.Draw(t, "type")}
	})
	seeded.Check(t, func(t *rapid.T) {
		c := broker.Content{Key: anyBytes.Draw(t, "key"), Body: anyBytes.Draw(t, "body")}
		c.Attributes = append(c.Attributes, rapid.SliceOfN(attribute, 0, 6).Draw(t, "attributes")...)

		body, outside := envelope.Seal(c, true)
		require.True(t, isText(body))
		require.LessOrEqual(t, len(outside), envelope.MaxAttributes)
		names := map[string]bool{}
		for _, a := range outside {
			require.True(t, envelope.Allows(a) && !names[a.Name], "%q", a.Name)
			names[a.Name] = true
		}
		slices.Reverse(outside)
		require.Equal(t, c, envelope.Open(body, outside))

		body, outside, ok := envelope.Pack(c)
		require.True(t, ok)
		require.Equal(t, c, envelope.Open(body, outside))
	})
}

func TestAttributesCarryAnyHeaders(t *testing.T) {
	header := rapid.Custom(func(t *rapid.T) alo.Header {
		return alo.Header{Key: anyName.Draw(t, "key"), Value: anyBytes.Draw(t, "value")}
	})
	seeded.Check(t, func(t *rapid.T) {
		headers := rapid.SliceOfN(header, 1, 6).Draw(t, "headers")
		require.Equal(t, headers, broker.HeadersOf(broker.AttributesOf(headers, "t:"), "t:"))
	})
}

// Dead letters are stored in this form.
func TestTheFormatOfAnEnvelope(t *testing.T) {
	c := broker.Content{Key: []byte("k 1"), Body: []byte{0xff}, Attributes: append(attributes("b", "1", "b", "2"),
		broker.Attribute{Name: "nil"}, broker.Attribute{Name: "n", Type: "Number", Value: []byte{}})}
	body, outside := envelope.Seal(c, false)
	assert.Equal(t, "/w==", string(body))
	assert.Equal(t, attributes("b", "1", "env", "1 !body=base64 !key=k+1 @b b:=2 nil: n:Number="), outside)
}

func TestPlainContentNeedsNoEnvelope(t *testing.T) {
	c := broker.Content{Body: []byte("text"), Attributes: attributes("c", "1", "a", "2", "b", "3")}
	body, outside := envelope.Seal(c, false)
	assert.Equal(t, c.Body, body)
	assert.Equal(t, c.Attributes, outside)
	assert.Equal(t, attributes("a", "2", "b", "3", "c", "1"), envelope.Open(body, outside).Attributes)
}

func TestAnEnvelopeThatCannotBeReadHidesNothing(t *testing.T) {
	_, packed, _ := envelope.Pack(broker.Content{Body: []byte("inside")})
	for _, text := range []string{"", "2 a:=b", "1 what", "1 a:=%zz", "1 !body=base64", "1 !body=null", "1 !body=other", string(packed[0].Value)} {
		received := attributes("a", "1", "env", text)
		assert.Equal(t, broker.Content{Body: []byte("a body"), Attributes: received}, envelope.Open([]byte("a body"), slices.Clone(received)), text)
	}
}

func TestAttributesMayChangeOnTheWay(t *testing.T) {
	c := envelope.Open([]byte("x"), attributes("added", "3", "kept", "1", "env", "1 @removed @kept inner:=2"))
	assert.Equal(t, attributes("kept", "1", "inner", "2", "added", "3"), c.Attributes)
}

func TestPackingIsBounded(t *testing.T) {
	_, _, ok := envelope.Pack(broker.Content{Body: make([]byte, 8<<20)})
	assert.False(t, ok)

	body, half, _ := envelope.Pack(broker.Content{Body: make([]byte, 5<<20)})
	twice := attributes("env", string(bytes.Repeat(half[0].Value, 2))) // gzip reads on into the second
	assert.Len(t, envelope.Open(body, twice).Body, 1)
}

func FuzzEnvelope(f *testing.F) {
	f.Add([]byte("/w=="), []byte("1 !body=base64 !key=k+1 @b b:=2 nil: n:Number="))
	f.Fuzz(func(t *testing.T, body, text []byte) {
		c := envelope.Open(body, attributes("b", "1", "env", string(text)))
		require.Equal(t, c, envelope.Open(envelope.Seal(c, true)))
	})
}
