package ui

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// BenchmarkPages loads each page of a queue of a million letters, of which a tenth are dismissed.
func BenchmarkPages(b *testing.B) {
	s := newSite(b).start()
	for range 100 {
		records := make([]*kgo.Record, 10_000)
		for i := range records {
			records[i] = s.dead(fmt.Sprint("order-", s.made), `{"item":"fern","quantity":2}`, fmt.Sprintf("cause %c after %d ms", 'a'+i%10, i))
		}
		s.put(records...)
	}
	s.get("plan/dismiss?error=cause+a").carryOut("")
	for _, page := range [][2]string{
		{"letters", "letters"},
		{"older", "letters?before=0:500000"},
		{"letter", "letters/0:500001"},
		{"overview", "?recount=on"},
		{"rare key", "letters?key=order-7"},
		{"plan", "plan/replay?error=cause+b"},
	} {
		b.Run(page[0], func(b *testing.B) {
			for b.Loop() {
				s.get(page[1])
			}
		})
	}
}
