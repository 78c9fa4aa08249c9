package sqs

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/seeded"
)

func attributes(namesAndValues ...string) (all []Attribute) {
	for pair := range slices.Chunk(namesAndValues, 2) {
		all = append(all, Attribute{Name: pair[0], Value: []byte(pair[1])})
	}
	return all
}

var (
	anyBytes = rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.Just([]byte("-")), rapid.SliceOfN(rapid.Byte(), 1, 8))
	anyName  = rapid.OneOf(rapid.SampledFrom([]string{"", "a", "b", envelopeName, "!key", "@a", HeaderTypePrefix + "a", "a b=c", "\xff"}), rapid.String(), rapid.StringMatching(`[a-z]{2}`))
	anyType  = rapid.OneOf(rapid.SampledFrom([]string{"", "Binary", "Number.int"}), anyName)
)

func TestAnEnvelopeRestoresAnyContent(t *testing.T) {
	attribute := rapid.Custom(func(t *rapid.T) Attribute {
		return Attribute{Name: anyName.Draw(t, "name"), Value: anyBytes.Draw(t, "value"), Type: anyType.Draw(t, "type")}
	})
	seeded.Check(t, func(t *rapid.T) {
		c := content{Key: anyBytes.Draw(t, "key"), Body: anyBytes.Draw(t, "body")}
		c.Attributes = append(c.Attributes, rapid.SliceOfN(attribute, 0, 16).Draw(t, "attributes")...)

		body, outside := seal(c, true)
		require.True(t, isText(body))
		require.LessOrEqual(t, len(outside), maxAttributes)
		names := map[string]bool{}
		for _, a := range outside {
			require.True(t, allowed(a) && !names[a.Name], "%q", a.Name)
			names[a.Name] = true
		}
		slices.Reverse(outside)
		require.Equal(t, c, unseal(body, outside))

		body, outside, ok := pack(c)
		require.True(t, ok)
		require.Equal(t, c, unseal(body, outside))
	})
}

func TestAttributesCarryAnyHeaders(t *testing.T) {
	header := rapid.Custom(func(t *rapid.T) alo.Header {
		return alo.Header{Key: anyName.Draw(t, "key"), Value: anyBytes.Draw(t, "value")}
	})
	seeded.Check(t, func(t *rapid.T) {
		headers := rapid.SliceOfN(header, 1, 6).Draw(t, "headers")
		require.Equal(t, headers, headersOf(attributesOf(headers)))
	})
}

// Dead letters are stored in this form.
func TestTheFormatOfAnEnvelope(t *testing.T) {
	c := content{Key: []byte("k 1"), Body: []byte{0xff}, Attributes: append(attributes("b", "1", "b", "2"),
		Attribute{Name: "nil"}, Attribute{Name: "n", Type: "Number", Value: []byte{}})}
	body, outside := seal(c, false)
	assert.Equal(t, "/w==", string(body))
	assert.Equal(t, attributes("b", "1", "aloe-envelope", "1 !body=base64 !key=k+1 @b b:=2 nil: n:Number="), outside)
}

func TestPlainContentNeedsNoEnvelope(t *testing.T) {
	c := content{Body: []byte("text"), Attributes: attributes("c", "1", "a", "2", "b", "3")}
	body, outside := seal(c, false)
	assert.Equal(t, c.Body, body)
	assert.Equal(t, c.Attributes, outside)
	assert.Equal(t, attributes("a", "2", "b", "3", "c", "1"), unseal(body, outside).Attributes)
}

func TestAnEnvelopeThatCannotBeReadHidesNothing(t *testing.T) {
	_, packed, _ := pack(content{Body: []byte("inside")})
	for _, text := range []string{"", "2 a:=b", "1 what", "1 a:=%zz", "1 !body=base64", "1 !body=null", "1 !body=other", string(packed[0].Value)} {
		received := attributes("a", "1", envelopeName, text)
		assert.Equal(t, content{Body: []byte("a body"), Attributes: received}, unseal([]byte("a body"), slices.Clone(received)), text)
	}
}

func TestAttributesMayChangeOnTheWay(t *testing.T) {
	c := unseal([]byte("x"), attributes("added", "3", "kept", "1", envelopeName, "1 @removed @kept inner:=2"))
	assert.Equal(t, attributes("kept", "1", "inner", "2", "added", "3"), c.Attributes)
}

func TestPackingIsBounded(t *testing.T) {
	_, _, ok := pack(content{Body: make([]byte, 8<<20)})
	assert.False(t, ok)

	body, half, _ := pack(content{Body: make([]byte, 5<<20)})
	twice := attributes(envelopeName, string(bytes.Repeat(half[0].Value, 2))) // gzip reads on into the second
	assert.Len(t, unseal(body, twice).Body, 1)
}

func FuzzEnvelope(f *testing.F) {
	f.Add([]byte("/w=="), []byte("1 !body=base64 !key=k+1 @b b:=2 nil: n:Number="))
	f.Fuzz(func(t *testing.T, body, text []byte) {
		c := unseal(body, attributes("b", "1", envelopeName, string(text)))
		require.Equal(t, c, unseal(seal(c, true)))
	})
}
