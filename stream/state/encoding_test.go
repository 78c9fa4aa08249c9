package state_test

import (
	"context"
	"encoding/json"
	"math/big"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state"
	"github.com/aloestream/aloe/stream/streamtest"
)

type (
	inner    struct{ N int }
	Outer    struct{ N int }
	tree     struct{ Children []*tree }
	oneWay   struct{ N int }
	Endless  struct{ *Endless }
	anything struct {
		inner
		*Outer `json:"outer"`
		At     time.Time
		Big    big.Int
		Raw    json.RawMessage
		Bytes  []byte
		Hosts  map[netip.Addr]*big.Int
		Set    map[int]struct{}
		Tree   tree
	}
)

func (oneWay) MarshalText() ([]byte, error) { return nil, nil }

// restarted returns what the fold finds in a second run, after it has returned value in the first.
func restarted[A any](t *testing.T, value A) (found A, err error) {
	source := streamtest.NewSource[string]()
	s := state.Aggregate(source.Stream(), "store", itself, func(_ context.Context, stored A, _ string) (A, error) {
		found = stored
		return value, nil
	})
	for i := 0; i < 2 && err == nil; i++ {
		source.Add("key")
		err = s.Run(t.Context())
	}
	return found, err
}

func survives[A any](t *testing.T, value A) {
	t.Helper()
	found, err := restarted(t, value)
	require.NoError(t, err)
	assert.Equal(t, value, found)
}

func refused[A any](t *testing.T, why string) {
	t.Helper()
	_, err := restarted(t, *new(A))
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorContains(t, err, why)
}

func TestValuesSurviveARestart(t *testing.T) {
	survives(t, uint64(1<<64-1))
	survives(t, [2]float32{0.1, 1e-40})
	survives(t, struct{ Sum, Mean float64 }{1.0 / 3, 1e300})
	survives(t, [500]int{499: 1})
	survives(t, "<\u2028\x00é")
	survives(t, map[string]int(nil))
	survives(t, &Outer{1})
	survives(t, struct{}{})
	survives(t, anything{
		inner{1}, &Outer{2}, time.Unix(1, 1).UTC(), *big.NewInt(7), json.RawMessage(`[1]`), []byte{0xff},
		map[netip.Addr]*big.Int{netip.IPv6Loopback(): big.NewInt(1)}, map[int]struct{}{-1: {}}, tree{[]*tree{{}}},
	})
}

func TestATypeThatWouldNotSurviveIsRefused(t *testing.T) {
	refused[struct{ sum int }](t, "the field sum of")
	refused[[]map[string]*struct{ sum int }](t, "is not exported")
	refused[struct{ *inner }](t, "is not exported")
	refused[struct {
		N int `json:"-"`
	}](t, "has the tag")
	refused[struct {
		Outer
		N int
	}](t, "same name")
	refused[Endless](t, "same name")
	refused[map[string]any](t, "is an interface")
	refused[map[Outer]int](t, "neither strings nor integers")
	refused[map[float64]int](t, "neither strings nor integers")
	refused[complex128](t, "cannot hold")
	refused[chan int](t, "cannot hold")
	refused[oneWay](t, "none to unmarshal")
	refused[map[string]big.Int](t, "put pointers in the map")
	refused[struct {
		time.Time
		N int
	}](t, "give the field a name")
}
