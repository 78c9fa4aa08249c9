package codec

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type (
	byPointer struct{ N int }
	level     int
	counted   map[string]int
	emptyAt1  struct{ N int }
	octet     uint8
	Inner     struct {
		A int
		B *string
		C int `json:"d"`
	}
	Outer struct {
		A string
		D []int `json:",omitempty"`
		Inner
	}
)

func (p *byPointer) MarshalText() ([]byte, error) { return fmt.Append(nil, "<", p.N), nil }
func (l level) MarshalText() ([]byte, error)      { return fmt.Append(nil, "level ", int(l)), nil }
func (l *level) UnmarshalText(text []byte) error  { *l = level(len(text)); return nil }
func (c counted) MarshalJSON() ([]byte, error)    { return fmt.Append(nil, " ", len(c)), nil }
func (e emptyAt1) IsZero() bool                   { return e.N == 1 }

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

var (
	keyTypes  = typesOf("", "", 0, uint8(0), level(0), shouted(""), netip.Addr{})
	leafTypes = append(typesOf(true, 0, int8(0), uint8(0), uint64(0), float32(0), 0.0, "", "", []byte{}, []octet{}, struct{}{},
		json.Number(""), json.RawMessage{}, time.Time{}, time.Second, big.Int{}, netip.Addr{},
		verbatim{}, shouted(""), byPointer{}, level(0), counted{}, emptyAt1{}, embedding{}, containers{}), reflect.TypeFor[any]())

	someNumbers = strings.Fields(`0 1 1 1 1 1 1 1 -1 -0 127 128 256 1.0 1e2 1.5 1e-7 1e21 3.5e38 1e999 1e-400 16777217.0000001 9223372036854775808`)
	someTimes   = strings.Fields(`"2026-05-04T12:02:01Z" "2026-05-04T12:02:01.5+24:00" "2026-05-04T1:02:01,5Z" "2026-05-04T12:02:01\u005a"`)
	someStrings = strings.Fields(`"" "a" "dGVh" "dG\nVh" "::1" "1" "2" "10" "+1" "01" "1_0" "NaN" "null" "true" "\u0031" "\ud800x" "\"a\"" "<\u2028\u007f"`)
)

// shapes draws Go types, and JSON that mostly fits them.
type shapes struct{ *rand.Rand }

func oneOf[T any](s shapes, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s shapes) goType(depth int) reflect.Type {
	switch kind := s.IntN(9); {
	case depth == 0 || kind > 6:
		return oneOf(s, leafTypes...)
	case kind == 0:
		return reflect.PointerTo(s.goType(depth - 1))
	case kind == 1:
		return reflect.SliceOf(s.goType(depth - 1))
	case kind == 2:
		return reflect.ArrayOf(s.IntN(3), s.goType(depth-1))
	case kind == 3:
		return reflect.MapOf(oneOf(s, keyTypes...), s.goType(depth-1))
	}
	var fields []reflect.StructField
	for i := range 1 + s.IntN(3) {
		tag := oneOf(s, "", "", "", "a", "b", "d", "A", "é", "a b", "a<", "-") + oneOf(s, "", "", "", "", ",omitempty", ",omitempty", ",omitzero", ",string")
		fields = append(fields, reflect.StructField{Name: string(rune('A' + i)), Type: s.goType(depth - 1), Tag: reflect.StructTag(`json:"` + tag + `"`)})
	}
	if s.IntN(5) == 0 {
		embedded := oneOf(s, typesOf(Inner{}, Outer{})...)
		fields = append(fields, reflect.StructField{Name: embedded.Name(), Type: oneOf(s, embedded, reflect.PointerTo(embedded)), Anonymous: true})
		s.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
	}
	return reflect.StructOf(fields)
}

func (s shapes) text(t reflect.Type, depth int) string {
	switch {
	case depth == 0 || s.IntN(10) == 0:
		return "null"
	case s.IntN(25) == 0 || t.Kind() == reflect.Interface:
		return s.text(s.goType(1), depth-1)
	}
	switch reflect.Zero(t).Interface().(type) {
	case bool:
		return oneOf(s, "true", "false")
	case time.Time:
		return oneOf(s, someTimes...)
	case big.Int, json.Number:
		return oneOf(s, someNumbers...)
	case string, shouted, level, netip.Addr, []byte, []octet:
		return oneOf(s, someStrings...)
	}
	var parts []string
	switch t.Kind() {
	case reflect.Pointer:
		return s.text(t.Elem(), depth)
	case reflect.Slice, reflect.Array:
		for range s.IntN(4) {
			parts = append(parts, s.text(t.Elem(), depth-1))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case reflect.Map:
		for range s.IntN(4) {
			parts = append(parts, oneOf(s, oneOf(s, someStrings...), `"1"`, `"::1"`)+":"+s.text(t.Elem(), depth-1))
		}
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			name, option, _ := strings.Cut(field.Tag.Get("json"), ",")
			value := s.text(field.Type, depth-1)
			if option == "string" {
				value = oneOf(s, strconv.Quote(value), oneOf(s, someStrings...))
			}
			if name = oneOf(s, name, name, field.Name); s.IntN(4) > 0 {
				parts = append(parts, strconv.Quote(oneOf(s, name, strings.ToLower(name), strings.ToUpper(name)))+":"+value)
			}
		}
	default:
		return oneOf(s, someNumbers...)
	}
	return "{" + strings.Join(parts, ",") + "}"
}

func FuzzJSONAgreesOnAnyType(f *testing.F) {
	for seed := range uint64(8) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		s := shapes{rand.New(rand.NewPCG(seed, 0))}
		for range 100 {
			shape := s.goType(1 + s.IntN(3))
			unmarshal := unmarshalerFor(shape)
			for range 10 {
				payload, want, got := s.text(shape, 5), reflect.New(shape), reflect.New(shape)
				refusal, err := json.Unmarshal([]byte(payload), want.Interface()), unmarshal([]byte(payload), got.Interface())
				require.Equal(t, refusal == nil, err == nil, "%v from %s: %v", shape, payload, refusal)
				if err == nil {
					require.Equal(t, want.Interface(), got.Interface(), "%v from %s", shape, payload)
				}
				for _, v := range []any{want.Interface(), want.Elem().Interface()} {
					wantText, refusal := json.Marshal(v)
					text, err := marshal(v)
					require.Equal(t, refusal == nil, err == nil, "%T from %s: %v", v, payload, refusal)
					require.Equal(t, string(wantText), string(text), "%T", v)
				}
			}
		}
	})
}
