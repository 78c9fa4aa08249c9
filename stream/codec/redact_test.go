package codec_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/codec"
)

// quoting quotes its input in its errors, as many libraries do.
type quoting string

func (*quoting) UnmarshalText(text []byte) error { return fmt.Errorf("cannot parse %s", text) }
func (q quoting) MarshalText() ([]byte, error)   { return nil, fmt.Errorf("cannot write %s", string(q)) }

// mimic puts its input in an error of encoding/json's own type.
type mimic struct{}

func (*mimic) UnmarshalJSON(text []byte) error {
	return &json.UnmarshalTypeError{Value: string(text), Field: string(text), Type: reflect.TypeFor[mimic]()}
}

type customer struct {
	Card    int32 `json:"card"`
	Pin     int   `json:",string"`
	Born    time.Time
	Photo   []byte
	Address netip.Addr
	Balance *big.Int
	Number  json.Number
	Visits  map[int8]bool
	Hosts   map[netip.Addr]bool
	Friends map[string]customer
	Quoting quoting
	Mimic   mimic
}

const (
	secret  = "4111111111111111"
	leftOut = ", whose text is left out because it may quote the value"
	refusal = "a value was refused with an error of type "
)

// malformed has the text for each payload, in which $ stands for the secret.
var malformed = map[string]string{
	`{"card":$}`:                     `the JSON number in field "card" does not fit int32, near byte 24`,
	`{"card":"$"}`:                   `the JSON string in field "card" does not fit int32, near byte 26`,
	`$`:                              `the JSON number does not fit codec_test.customer, near byte 16`,
	`{"Visits":{"$":true}}`:          `the JSON number in field "Visits" does not fit int8, near byte 12`,
	`{"Friends":{"$":{"card":1.5}}}`: `the JSON number in field "Friends.card" does not fit int32, near byte 42`,
	`{"Mimic":"$"}`:                  `the JSON value in field "Mimic.*" does not fit codec_test.mimic, near byte 0`,
	`{"card":x$}`:                    `invalid JSON at byte 9`,
	`{"card":$`:                      `unexpected end of JSON input`,
	`{"Pin":"x$"}`:                   `a field with the ",string" option does not hold a quoted value of its type`,
	`{"Born":"$"}`:                   `a time does not fit the layout "2006-01-02T15:04:05Z07:00"`,
	`{"Photo":"$!"}`:                 `a string is not base64 at its byte 16`,
	`{"Address":"$"}`:                refusal + "netip.parseAddrError" + leftOut,
	`{"Hosts":{"$":true}}`:           refusal + "netip.parseAddrError" + leftOut,
	`{"Balance":$.5}`:                refusal + "*errors.errorString" + leftOut,
	`{"Number":"x$"}`:                refusal + "*errors.errorString" + leftOut,
	`{"Quoting":"$"}`:                refusal + "*errors.errorString" + leftOut,
}

func decodeCustomer(template, value string) error {
	return errorOf(codec.JSON[customer]()([]byte(strings.ReplaceAll(template, "$", value))))
}

func TestJSONErrorsQuoteNoPayload(t *testing.T) {
	for template, want := range malformed {
		assert.EqualError(t, decodeCustomer(template, secret), "malformed payload: "+want, template)
	}
	var cause *time.ParseError
	require.ErrorAs(t, decodeCustomer(`{"Born":"$"}`, secret), &cause)
	assert.Equal(t, secret, cause.Value)
}

func TestToJSONErrorsQuoteNoValue(t *testing.T) {
	for _, c := range []struct {
		value any
		want  string
	}{
		{math.NaN(), "JSON cannot hold a value that is NaN, infinite or cyclic"},
		{quoting(secret), "encoding a codec_test.quoting as JSON failed with an error of type *errors.errorString"},
		{map[*quoting]int{new(quoting(secret)): 1}, "encoding as JSON failed with"},
		{json.Number("x" + secret), "encoding as JSON failed with"},
		{json.RawMessage("x" + secret), "as JSON failed with an error of type *json.SyntaxError"},
	} {
		_, err := codec.ToJSON(c.value)
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), secret)
		assert.ErrorIs(t, err, delegate.ErrBadData)
	}
	_, err := codec.ToJSON(make(chan int))
	assert.EqualError(t, err, "JSON cannot hold the type chan int")
	assert.ErrorAs(t, err, new(*json.UnsupportedTypeError))
	assert.False(t, codec.IsBadData(err))
}

// Two payloads that differ only in the digits of a value must fail with the same text.
func FuzzJSONErrorsQuoteNoPayload(f *testing.F) {
	for template := range malformed {
		f.Add(template)
	}
	f.Fuzz(func(t *testing.T, template string) {
		// Both values are too large for any integer or part of a time, so they fail alike.
		first, second := decodeCustomer(template, strings.Repeat("7", 24)), decodeCustomer(template, strings.Repeat("6", 24))
		if first != nil && second != nil {
			assert.ErrorIs(t, first, codec.ErrMalformed)
			assert.Equal(t, first.Error(), second.Error())
		}
	})
}
