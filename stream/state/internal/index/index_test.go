package index

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

type word string

func (w word) Key() string { return string(w) }

func TestAnIndexAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, keys := range []int{3, 30, 3000} {
		var x Index[word]
		model := map[string]word{}
		for _, adding := range []float64{0.9, 0.1, 0.5, 1, 0} {
			for range 20 * keys {
				key := strconv.Itoa(random.IntN(keys))
				if x.Get(key) != model[key] || x.Len() != len(model) {
					t.Fatalf("key %q has %q among %d, and not %q among %d", key, x.Get(key), x.Len(), model[key], len(model))
				}
				if random.Float64() >= adding {
					x.Delete(key)
					delete(model, key)
				} else if model[key] == "" {
					x.Add(word(key))
					model[key] = word(key)
				}
			}
			require.Equal(t, slices.Sorted(maps.Values(model)), slices.Sorted(slices.Values(x.Values())))
		}
		require.Len(t, x.slots, leastSlots, "it has given its memory back")
	}
}
