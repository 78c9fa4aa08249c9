//go:build unix

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/internal/chaos/check"
)

const (
	good      = "good"
	failsOnce = "fails-once"
	refused   = check.Poison + "-for-the-output" // it passes every step, and the broker refuses its batch

	// Keys end all through the run. If each lived to the end, later records would cover up
	// every key that a fault had left on an old one.
	liveKeys      = 500
	recordsPerKey = 20 // on average
)

// feeder writes the input. A value is the record's kind and its number, such as "good 17".
type feeder struct {
	client *kgo.Client
	random *rand.Rand
	keys   [liveKeys]int // how often each place has had its key replaced
	fed    int
	fatal  map[int]bool // by the records' numbers
}

// spread returns count numbers, at even distances among so many records.
func spread(count, records int) map[int]bool {
	numbers := map[int]bool{}
	for i := range count {
		numbers[(2*i+1)*records/(2*count)] = true
	}
	return numbers
}

// feed writes records until there are end of them, and waits for the brokers to confirm.
func (f *feeder) feed(ctx context.Context, end int) error {
	records := make([]*kgo.Record, 0, end-f.fed)
	for ; f.fed < end; f.fed++ {
		records = append(records, f.next())
	}
	if err := f.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return fmt.Errorf("write the input: %w", err)
	}
	return nil
}

func (f *feeder) next() *kgo.Record {
	place, kind := f.random.IntN(liveKeys), good
	if f.random.IntN(recordsPerKey) == 0 {
		f.keys[place]++
	}
	switch n := f.random.IntN(1000); {
	case f.fatal[f.fed]:
		kind = check.Fatal
	case n < 10:
		kind = check.Poison
	case n < 30:
		kind = failsOnce
	case n == 30:
		kind = refused
	}
	return &kgo.Record{
		Topic: topics.Input,
		Key:   fmt.Appendf(nil, "%d-%d", place, f.keys[place]),
		Value: fmt.Appendf(nil, "%s %d", kind, f.fed),
	}
}

func parseValue(value []byte) (kind string, number int) {
	kind, digits, _ := strings.Cut(string(value), " ")
	number, _ = strconv.Atoi(digits) // the checker finds a damaged value
	return kind, number
}
