package letter_test

import (
	"fmt"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq/letter"
)

func ExampleParse() {
	l := letter.Parse(alo.Message{
		Value: []byte("triffid"),
		Headers: []alo.Header{
			{Key: "x-moved-to", Value: []byte("orders.dlq")},
			{Key: "x-source-topic", Value: []byte("orders")},
			{Key: "x-failed-attempts", Value: []byte("4")},
			{Key: "x-error-message", Value: []byte("we do not sell that")},
		},
	})
	fmt.Printf("%s from %s failed %d times: %s\n", l.Value, l.Source.Topic, l.Attempts, l.Error)
	// Output: triffid from orders failed 4 times: we do not sell that
}
