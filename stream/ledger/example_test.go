package ledger_test

import (
	"fmt"
	"slices"

	"github.com/aloestream/aloe/stream/ledger"
)

// Messages 100 to 104 have arrived, and 101 is slow.
func Example() {
	var l ledger.Ledger
	l.Add(ledger.Range{From: 100, To: 105})
	for _, position := range []int64{102, 100, 103} {
		l.Finish(position)
	}
	fmt.Println("commit", l.Head(), "with finished", slices.Collect(l.Finished()))

	l.Finish(101)
	fmt.Println("commit", l.Head())
	// Output:
	// commit 101 with finished [{102 104}]
	// commit 104
}
