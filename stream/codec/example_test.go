package codec_test

import (
	"errors"
	"fmt"

	"github.com/aloestream/aloe/stream/codec"
)

func Example() {
	type order struct{ Quantity int }
	decode := codec.JSON[order]().Validate(func(o order) error {
		if o.Quantity <= 0 {
			return errors.New("the quantity must be positive")
		}
		return nil
	})

	for _, payload := range []string{`{"quantity":2}`, `{"quantity":0}`, `{"quan`} {
		if o, err := decode([]byte(payload)); codec.IsBadData(err) {
			fmt.Println(err)
		} else {
			fmt.Println(o.Quantity)
		}
	}
	// Output:
	// 2
	// invalid value: the quantity must be positive
	// malformed payload: unexpected end of JSON input
}
