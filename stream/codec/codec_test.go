package codec_test

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream/codec"
)

type order struct{ Quantity int }

func TestJSON(t *testing.T) {
	errEmpty := errors.New("nothing ordered")
	decode := codec.JSON[order]().Validate(func(o order) error {
		if o.Quantity == 0 {
			return errEmpty
		}
		return nil
	})
	for _, payload := range []string{`{"Quantity":2}`, " {\r\n\"quantity\": 2}\r\n"} {
		got, err := decode([]byte(payload))
		require.NoError(t, err)
		assert.Equal(t, order{2}, got)
	}
	for payload, want := range map[string]error{
		``: codec.ErrMalformed, `null`: codec.ErrMalformed, `{"Quantity":"2"}`: codec.ErrMalformed,
		`{"Quantity":2} x`: codec.ErrMalformed, `{}`: errEmpty, `{"Quantity":0}`: codec.ErrInvalid,
	} {
		_, err := decode([]byte(payload))
		assert.ErrorIs(t, err, want, payload)
		assert.True(t, codec.IsBadData(err))
	}
	assert.False(t, codec.IsBadData(errEmpty))

	payload, err := codec.ToJSON(order{3})
	require.NoError(t, err)
	assert.JSONEq(t, `{"Quantity":3}`, string(payload))
}

func TestJSONMustBeUTF8(t *testing.T) {
	type item struct{ Name string }
	got, err := codec.JSON[item]()([]byte("\ufeff{\"Name\":\"caf\u00e9 \ufffd\"}"))
	require.NoError(t, err, "a byte order mark is ignored")
	assert.Equal(t, "caf\u00e9 \ufffd", got.Name)

	for _, latin1 := range []string{"{\"Name\":\"\ufffd\xe9\"}", "{\"ignored\":\"\xe9\"}"} {
		_, err = codec.JSON[item]()([]byte(latin1))
		assert.ErrorIs(t, err, codec.ErrMalformed)
		assert.EqualError(t, err, "malformed payload: the text has the wrong encoding: byte 13 is not UTF-8")
	}
}

func TestJSONSaysWhatWasSentInstead(t *testing.T) {
	const utf16 = "the text has the wrong encoding: it looks like UTF-16, and must be UTF-8"
	const framed = "it begins like a payload of a schema registry: read it with package kafka/schema"
	for payload, want := range map[string]string{
		"\xff\xfe{\x00}\x00":           utf16,
		"{\x00}\x00":                   utf16,
		"\x00{\x00}":                   utf16,
		"\x1f\x8b\x08\x00":             "it looks like gzip, and not like JSON",
		"\x00\x00\x00\x00\x07{}":       framed,
		"\x00\x00\x01\x86\xa1\x02\x90": framed,
		`{"At":1700000000000}`:         "a time is not a JSON string",
	} {
		_, err := codec.JSON[struct{ At time.Time }]()([]byte(payload))
		assert.ErrorIs(t, err, codec.ErrMalformed)
		assert.EqualError(t, err, "malformed payload: "+want, "%q", payload)
	}
}

func TestJSONSurvivesEndlessNesting(t *testing.T) {
	type node struct {
		Next *node
		List []node
		Map  map[string]node
	}
	byPointer, bySlice, byMap := new(node), node{List: make([]node, 1)}, node{Map: map[string]node{}}
	byPointer.Next, bySlice.List[0], byMap.Map[""] = byPointer, bySlice, byMap
	for _, cyclic := range []node{*byPointer, bySlice, byMap} {
		_, err := codec.ToJSON(cyclic)
		assert.True(t, codec.IsBadData(err))
	}
	const depth = 1 << 20
	for _, key := range []string{"Next", "ignored"} {
		_, err := codec.JSON[node]()([]byte(strings.Repeat(`{"`+key+`":`, depth) + "{}" + strings.Repeat("}", depth)))
		assert.ErrorIs(t, err, codec.ErrMalformed)
	}
}

func TestTombstoneIsNeverAZeroValue(t *testing.T) {
	lenient := codec.Unmarshal(func([]byte, *order) error { return nil })
	_, err := lenient(nil)
	assert.ErrorIs(t, err, codec.ErrTombstone)
	_, err = codec.JSON[order]()(nil)
	assert.ErrorIs(t, err, codec.ErrTombstone)
	_, err = lenient([]byte{})
	assert.NoError(t, err, "an empty payload is a valid protobuf message")

	nullable := codec.Nullable(codec.JSON[order]())
	got, err := nullable(nil)
	require.NoError(t, err)
	assert.Nil(t, got)
	got, err = nullable([]byte(`{"Quantity":1}`))
	require.NoError(t, err)
	assert.Equal(t, &order{1}, got)
	_, err = nullable([]byte(`{`))
	assert.ErrorIs(t, err, codec.ErrMalformed)
}

func TestUnmarshalKeepsTheCause(t *testing.T) {
	_, err := codec.Unmarshal(func(b []byte, n *int) (err error) {
		*n, err = strconv.Atoi(string(b))
		return err
	})([]byte("x"))
	assert.ErrorIs(t, err, strconv.ErrSyntax)
}

// folder gives each of its children a pointer to itself.
type folder struct {
	Name     string
	Children []*folder
	parent   *folder
}

func (f *folder) UnmarshalJSON(text []byte) error {
	type plain folder
	err := json.Unmarshal(text, (*plain)(f))
	for _, child := range f.Children {
		child.parent = f
	}
	return err
}

func TestADecodedValueOwesNothingToOtherPayloads(t *testing.T) {
	decode := codec.JSON[struct{ Root folder }]()
	first, err := decode([]byte(`{"Root":{"Name":"first","Children":[{}]}}`))
	require.NoError(t, err)
	_, err = decode([]byte(`{"Root":{"Name":"second"}}`))
	require.NoError(t, err)
	assert.Equal(t, "first", first.Root.Children[0].parent.Name)

	orders := codec.JSON[order]()
	for _, earlier := range []string{`{"Quantity":2}`, `{"Quantity":2,"Quantity":"many"}`} {
		_, _ = orders([]byte(earlier))
		empty, err := orders([]byte(`{}`))
		require.NoError(t, err)
		assert.Zero(t, empty, "after %s", earlier)
	}
}
