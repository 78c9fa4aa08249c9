package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	fast "github.com/goccy/go-json"
	"github.com/goccy/go-json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The types of this file have each feature of encoding/json's own documentation.
type (
	scalars struct {
		B   bool
		I   int
		I8  int8
		I64 int64
		U8  uint8
		U64 uint64
		F32 float32
		F64 float64
		S   string
		N   json.Number
		Bin []byte
		P   *int
	}
	tagged struct {
		Renamed string    `json:"k"`
		Upper   string    `json:"K"`
		Long    string    `json:"straße_of_a_name_that_is_longer_than_sixty_four_bytes_which_some_match_by_bitmap"`
		Dash    int       `json:"-,"` //nolint:staticcheck // the field is named "-"
		Hidden  int       `json:"-"`
		Empty   []int     `json:",omitempty"`
		Ptr     *scalars  `json:",omitempty"`
		Zero    time.Time `json:",omitzero"`
		Array   [0]int    `json:",omitempty"`
	}
	quoted struct {
		I int64    `json:",string"`
		F *float64 `json:",string"`
		B bool     `json:",string"`
		S string   `json:",string"`
	}
	indirect struct {
		Big   **big.Int
		Array [1]big.Int
	}
	containers struct {
		List  []*containers
		Array [2]string
		Bytes [2]byte
		ByInt map[int8][]float64
		ByKey map[netip.Addr]*string
		ByStr map[string]scalars
	}
	left      struct{ Both, Left, Deep int }
	Right     struct{ Both, Right int }
	embedding struct {
		left
		*Right
		Deep string
	}
	custom struct {
		Time  time.Time
		Wait  time.Duration
		Addr  *netip.Addr
		Big   *big.Int
		Raw   json.RawMessage
		Own   verbatim
		Owns  []*verbatim
		Text  shouted
		Texts map[shouted]shouted
	}
)

type verbatim struct{ json string }

func (v *verbatim) UnmarshalJSON(text []byte) error { v.json = string(text); return nil }
func (v verbatim) MarshalJSON() ([]byte, error)     { return json.Marshal(v.json) }

// These two have methods that go-json would call, and encoding/json does not.
type (
	withContext struct {
		I                       int
		fast.UnmarshalerContext `json:"-"`
		fast.MarshalerContext   `json:"-"`
	}
	streaming struct{ I int }
)

func (s *streaming) UnmarshalJSONFrom(d *jsontext.Decoder) error { s.I = 7; return d.SkipValue() }
func (streaming) MarshalJSONTo(e *jsontext.Encoder) error        { return e.WriteToken(jsontext.Null) }

type shouted string

func (s *shouted) UnmarshalText(text []byte) error {
	if *s = shouted(bytes.ToUpper(text)); len(text) == 0 {
		return errors.New("empty")
	}
	return nil
}

var jsonSeeds = []string{
	`{"B":true,"i":-12,"I8":127,"I64":9223372036854775807,"U8":255,"U64":18446744073709551615,"F32":3.4e38,"F64":1e-7,"N":-1.5E+3,"Bin":"dGVh","P":0}`,
	`{"S":"<é\u00e9\ud83d\ude00\ud800 \u2028\n\"\\\/\b\u0000>","I":1,"I":null,"F64":-0,"N":"12","Bin":[1,2],"other":{"a":[1e999,"\u12aB"]}}`,
	`{"k":"a","K":"b","\u212a":"c","STRAßE_of_a_name_that_is_longer_than_sixty_four_bytes_which_some_match_by_bitmap":"d","-":1,"Hidden":2}`,
	`{"I":"12","F":"1.5","B":"true","S":"\"x\"","Empty":[],"Ptr":{"S":"a"},"Ptr":{"I":1},"Zero":"2026-05-04T12:02:01.123+02:00"}`,
	`{"List":[null,{"Any":1},{"List":[]}],"List":[{},{}],"Array":["a","b","c"],"Bytes":[1],"ByInt":{"-1":[1.0,null]},"ByKey":{"::1":null,"1.2.3.4":"a"}}`,
	`{"ByStr":{"a":{"I":1},"a":{"S":"b"},"":null},"Any":{"a":[true,null,1e21,"s",{}]},"Any":[]}`,
	`{"F":"NaN"}`, `{"I":"+1"}`, `{"Bin":"dGVh","Bin":null}`, "\ufeff{}", "\ufeff", "\ufeff null", "{\"S\":\"caf\xe9\"}",
	`{"Both":1,"Left":2,"Right":3,"Deep":"d"}`,
	`{"Time":"2026-05-04T12:02:01Z","Wait":5,"Addr":"::1","Big":123456789012345678901234567890,"Raw": [ 1, "<" ] ,"Own": { "a" : 1 },"Owns":[null,2],"Text":"a\u0062","Texts":{"a":"b"}}`,
	`{"Time":null,"Addr":null,"Raw":null,"Own":null,"Text":null}`,
	` [1, 2.5e0, "a", null, [[]], {"a":{}}] `, `"text"`, `12`, `true`, `null`, `{}`, `[]`, ``, "{}\x00", `{"I":01}`, `[1,]`, "\"\t\"",
	strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001),
}

// agree checks the codec against encoding/json, for one payload and one type.
func agree[T any](t *testing.T, payload []byte) {
	name := reflect.TypeFor[T]().String()
	var want *T
	text := bytes.TrimPrefix(payload, []byte("\ufeff"))
	refusal := json.Unmarshal(text, &want)

	lent := append([]byte{}, payload...)
	got, err := JSON[T]()(lent)
	require.Equal(t, string(payload), string(lent), "%s: the payload was written to", name)
	if refusal != nil || want == nil || !utf8.Valid(payload) {
		require.ErrorIs(t, err, ErrMalformed, "%s: encoding/json says %v", name, refusal)
		return
	}
	require.NoError(t, err, name)
	// The value must share no memory with the payload, nor with the next value that is decoded.
	clear(lent)
	_, _ = JSON[T]()(bytes.ToLower(payload))
	require.Equal(t, *want, got, name)

	wantText, refusal := json.Marshal(*want)
	text, err = ToJSON(got)
	_, _ = ToJSON(name)
	require.Equal(t, refusal == nil, err == nil, "%s: %v, and encoding/json says %v", name, err, refusal)
	require.Equal(t, string(wantText), string(text), name)
}

func TestJSONAgreesOnRepeatedKeys(t *testing.T) {
	type lists struct {
		Items   []Inner
		Skus    []int
		Grid    [][]int
		Bin     []byte
		Wrapped *Outer
	}
	long := "[" + strings.Repeat("7,", 65) + "7]"
	for _, form := range []string{
		`{"Skus":%s,"Skus":%s,"Skus":%s}`, `{"Skus":%s,"x":"\"{","sKUS":%s,"y":{},"\u0053kus":%s}`, `{"Skus":%s,"ſkus":%s,"s\u212aus":%s}`,
		`{"Bin":%s,"Bin":%s,"Bin":%s}`, `{"Grid":[%s],"Grid":[%s],"Grid":[%s]}`, `{"Wrapped":{"D":%s},"Wrapped":{"D":%s},"Wrapped":{"D":%s}}`,
	} {
		values := []string{"null", "[]", "[ ]", "[1,2]", `"dGVh"`, `""`, "[null]", "[null,null,null]", long, strings.ReplaceAll(long, "7", "null")}
		for i := range len(values) * len(values) * len(values) {
			n := len(values)
			agree[lists](t, fmt.Appendf(nil, form, values[i%n], values[i/n%n], values[i/n/n]))
		}
	}
	agree[lists](t, []byte(`{"Items":[{"A":1}],"Items":[],"Items":[{"d":2}]}`))
	assert.False(t, clearsSlice(reflect.TypeFor[lists]())([]byte(`{"a":[],"b":[{"a":[],"c":"a"},{"a":[1],"c":"\"a\":"}],"c":1}`)), "an ordinary payload takes the slow way")
}

func FuzzJSONAgreesOnAnyPayload(f *testing.F) {
	for _, seed := range jsonSeeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		agree[scalars](t, payload)
		agree[tagged](t, payload)
		agree[quoted](t, payload)
		agree[indirect](t, payload)
		agree[struct{ Any any }](t, payload)
		agree[*containers](t, payload)
		agree[embedding](t, payload)
		agree[custom](t, payload)
		agree[withContext](t, payload)
		agree[streaming](t, payload)
		agree[any](t, payload)
		agree[[]string](t, payload)
		agree[map[string]json.RawMessage](t, payload)
		agree[float64](t, payload)
	})
}
