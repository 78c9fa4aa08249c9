package alo_test

import (
	"errors"
	"fmt"

	"github.com/aloestream/aloe/alo"
)

// The first settlement wins, also when the element has been given another value.
func Example() {
	order := alo.New("two ferns",
		func() { fmt.Println("acked") },
		func(err error) { fmt.Println("nacked:", err) })

	price := alo.Of(1600, order.Handle())
	fmt.Println(order.Value(), "cost", price.Value())

	price.Ack()
	order.Nack(errors.New("too late"))
	// Output:
	// two ferns cost 1600
	// acked
}
