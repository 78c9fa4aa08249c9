package codec_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/stream/codec"
)

func TestSentinelsAreBadData(t *testing.T) {
	for _, err := range []error{codec.ErrMalformed, codec.ErrInvalid, codec.ErrTombstone, delegate.BadData(io.EOF)} {
		wrapped := fmt.Errorf("%w: more", err)
		assert.ErrorIs(t, wrapped, delegate.ErrBadData)
		assert.True(t, codec.IsBadData(wrapped))
		assert.False(t, codec.IsBadData(delegate.Unavailable(wrapped)))
	}
	assert.NotErrorIs(t, codec.ErrInvalid, codec.ErrMalformed)
	assert.False(t, codec.IsBadData(nil))
}

// failing fails to marshal and to unmarshal with errFailing.
type failing struct{}

var errFailing error

func (*failing) UnmarshalJSON([]byte) error  { return errFailing }
func (failing) MarshalJSON() ([]byte, error) { return nil, errFailing }

func errorOf[T any](_ T, err error) error { return err }

func TestOnlyTheMessagesFaultIsBadData(t *testing.T) {
	refused := &url.Error{Op: "Get", URL: "registry", Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}}
	unmarshal := codec.Unmarshal(func([]byte, *order) error { return errFailing })
	for _, c := range []struct {
		cause error
		want  fault.Kind
	}{
		{io.ErrUnexpectedEOF, fault.BadData},
		{&net.ParseError{Type: "IP address"}, fault.BadData},
		{delegate.BadData(refused), fault.BadData},
		{delegate.Unavailable(io.EOF), fault.Unavailable},
		{delegate.RetryAfter(io.EOF, time.Minute), fault.Unavailable},
		{fmt.Errorf("%w: no such subject", delegate.ErrConfig), fault.Config},
		{refused, fault.Unavailable},
		{driver.ErrBadConn, fault.Unavailable},
		{fmt.Errorf("schema 7: %w", context.DeadlineExceeded), fault.Unavailable},
		{context.Canceled, fault.Unavailable},
	} {
		errFailing = c.cause
		for name, err := range map[string]error{
			"Unmarshal":     errorOf(unmarshal([]byte("{}"))),
			"Nullable":      errorOf(codec.Nullable(unmarshal)([]byte("{}"))),
			"Validate":      errorOf(codec.JSON[order]().Validate(func(order) error { return c.cause })([]byte("{}"))),
			"UnmarshalJSON": errorOf(codec.JSON[map[string]failing]()([]byte(`{"a":1}`))),
			"MarshalJSON":   errorOf(codec.ToJSON([]failing{{}})),
		} {
			t.Run(fmt.Sprint(name, " ", c.cause), func(t *testing.T) {
				assert.ErrorIs(t, err, c.cause)
				assert.Equal(t, c.want, fault.Of(err))
				assert.Equal(t, c.want == fault.BadData, codec.IsBadData(err))
				assert.Equal(t, fault.RetryAfter(c.cause), fault.RetryAfter(err))
				if c.want.Innocent() {
					assert.ErrorContains(t, err, c.cause.Error())
					assert.False(t, errors.Is(err, codec.ErrMalformed) || errors.Is(err, codec.ErrInvalid) || errors.Is(err, delegate.ErrBadData))
				}
			})
		}
	}
}
