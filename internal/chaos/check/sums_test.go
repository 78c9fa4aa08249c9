package check

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestSumsFindEachKindOfFault(t *testing.T) {
	for sums, want := range map[string][4]int{
		"a@-1000=5 a@0=1505":             {},
		"a@0=1505":                       {0: 1},
		"a@-1000=5 a@0=1500":             {1: 1},
		"a@-1000=5 a@0=1505 a@0=1505":    {2: 1},
		"a@-1000=5 a@0=1505 a@1000=1500": {3: 1},
	} {
		tally := sumsTally{sums: map[string]*sum{}, latest: map[int32]int{}}
		for _, value := range []string{"good 5", "poison 6", "good 1500", "good 2000", "poison-fatal 3000"} {
			tally.input(&kgo.Record{Key: []byte("a"), Value: []byte(value)})
		}
		for pair := range strings.FieldsSeq(sums) {
			key, value, _ := strings.Cut(pair, "=")
			tally.output(&kgo.Record{Key: []byte(key), Value: []byte(value)})
		}
		r := tally.finish()
		assert.Equal(t, want, [4]int{r.Missing, r.Wrong, r.Repeated, r.Unexpected}, sums)
		assert.Equal(t, 2, r.Windows)
	}
}
