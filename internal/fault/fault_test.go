package fault_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/internal/fault"
)

var errCause = &fs.PathError{Op: "open", Path: "x", Err: fs.ErrNotExist}

func TestAMarkReplacesTheEarlierOneAndHidesNothingElse(t *testing.T) {
	sentinels := map[fault.Kind]error{fault.BadData: fault.ErrBadData, fault.Config: fault.ErrConfig, fault.Unavailable: fault.ErrUnavailable}
	for inner := range sentinels {
		for outer := range sentinels {
			err := fault.Mark(fmt.Errorf("wrapped: %w", fault.Mark(errCause, inner)), outer)
			assert.Equal(t, outer, fault.Of(err))
			for kind, sentinel := range sentinels {
				assert.Equal(t, kind == outer, errors.Is(err, sentinel))
			}
			assert.ErrorIs(t, err, fs.ErrNotExist)
			assert.ErrorAs(t, err, new(*fs.PathError))
			assert.EqualError(t, err, "wrapped: "+errCause.Error())
		}
		assert.NoError(t, fault.Mark(nil, inner))
	}
}

func TestAmongJoinedErrorsTheMessageIsBlamedLast(t *testing.T) {
	bad := fault.Mark(errCause, fault.BadData)
	assert.Equal(t, fault.Unavailable, fault.Of(errors.Join(bad, fault.ErrUnavailable)))
	assert.Equal(t, fault.Config, fault.Of(errors.Join(bad, fault.ErrConfig)))
}

func TestRetryAfter(t *testing.T) {
	second, minute := fault.Throttle(errCause, time.Second), fault.Throttle(errCause, time.Minute)
	assert.Equal(t, time.Minute, fault.RetryAfter(fault.Mark(errors.Join(second, minute), fault.Unavailable)))
	assert.Zero(t, fault.RetryAfter(fault.Mark(minute, fault.BadData)))
	assert.Zero(t, fault.RetryAfter(fault.Throttle(errCause, -time.Second)))
	assert.NoError(t, fault.Throttle(nil, time.Second))
}

func TestIsConnection(t *testing.T) {
	badURL := &url.Error{Op: "parse", Err: io.EOF}
	for err, want := range map[error]bool{
		driver.ErrBadConn:   true,
		sql.ErrConnDone:     true,
		syscall.ECONNRESET:  true,
		&net.DNSError{}:     true,
		sql.ErrNoRows:       false,
		io.ErrUnexpectedEOF: false,
		badURL:              false,
		errCause:            false,
		&net.ParseError{}:   false,
		context.Canceled:    false,

		context.DeadlineExceeded:                             false,
		&net.OpError{Op: "read", Err: io.EOF}:                true,
		&net.OpError{Op: "dial", Err: &net.AddrError{}}:      false,
		&url.Error{Op: "Get", Err: io.EOF}:                   true,
		&url.Error{Op: "Get", Err: context.DeadlineExceeded}: true,
		&url.Error{Op: "Get", Err: errors.New("untrusted")}:  true,
	} {
		assert.Equal(t, want, fault.IsConnection(fmt.Errorf("step: %w", err)), "%#v", err)
	}
}
