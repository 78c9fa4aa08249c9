//go:build integration

package blame

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/codec"
)

const (
	goodPrefix   = "order-"
	registryDown = "fetch the schema"
)

// registry stands for a schema registry, which the decoder asks about every payload.
type registry struct {
	server *httptest.Server
	// down makes the server close each connection without an answer.
	down atomic.Bool
}

func newRegistry(t *testing.T) *registry {
	r := new(registry)
	r.server = httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if r.down.Load() {
			panic(http.ErrAbortHandler)
		}
	}))
	t.Cleanup(r.server.Close)
	return r
}

// decoder marks the registry's failure as a user would. The mark must survive the codec, which
// takes any other error for a malformed payload.
func (r *registry) decoder() codec.Decoder[*string] {
	return codec.Unmarshal(func(payload []byte, value *string) error {
		if !bytes.HasPrefix(payload, []byte(goodPrefix)) {
			return errors.New("this is no order")
		}
		response, err := r.server.Client().Get(r.server.URL)
		if err != nil {
			return delegate.Unavailable(fmt.Errorf("%s: %w", registryDown, err))
		}
		*value = string(payload)
		return response.Body.Close()
	})
}

func encode(value *string) ([]byte, error) { return []byte(*value), nil }
