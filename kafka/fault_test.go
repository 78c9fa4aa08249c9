package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"go/build"
	"io"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
)

// ErrorCodes returns every error code that franz-go knows.
func ErrorCodes() (all []*kerr.Error) {
	for code := int16(-1); code < math.MaxInt16; code++ {
		if err := kerr.TypedErrorForCode(code); err != nil && err.Code == code {
			all = append(all, err)
		}
	}
	return all
}

func TestEveryErrorCodeHasOneRow(t *testing.T) {
	t.Parallel()
	require.Greater(t, len(ErrorCodes()), 130)
	for _, code := range ErrorCodes() {
		var rules []rule
		for _, row := range faults {
			if isAny(code, row.errors...) {
				rules = append(rules, row.rule)
			}
		}
		if assert.Len(t, rules, 1, code.Message) {
			assert.Equal(t, rules[0], classify(fmt.Errorf("wrapped: %w", code)), code.Message)
			// franz-go keeps such an answer to a request for a producer ID for good.
			assert.True(t, code.Retriable || rules[0].renew || rules[0].fault != clusterFault, "%s needs a new client", code.Message)
		}
	}
}

func TestEveryErrorOfTheClientHasARule(t *testing.T) {
	t.Parallel()
	rows := map[string]struct {
		err  error
		want rule
	}{
		"ErrRecordTimeout":      {kgo.ErrRecordTimeout, rule{}},
		"ErrRecordRetries":      {kgo.ErrRecordRetries, rule{}},
		"ErrMaxBuffered":        {kgo.ErrMaxBuffered, rule{}},
		"ErrAborting":           {kgo.ErrAborting, rule{}},
		"ErrFirstReadEOF":       {&kgo.ErrFirstReadEOF{}, rule{}},
		"ErrGroupSession":       {&kgo.ErrGroupSession{Err: errors.New("anything")}, rule{}},
		"ErrClientClosed":       {kgo.ErrClientClosed, rule{fatal: true}},
		"ErrMaxDecompress":      {kgo.ErrMaxDecompress, rule{fatal: true}},
		"ErrDecompressTooLarge": {&kgo.ErrDecompressTooLarge{}, rule{fatal: true}},
		"ErrDataLoss":           {&kgo.ErrDataLoss{}, rule{fault: offsetFault, fatal: true}},
	}
	for name, row := range rows {
		assert.Equal(t, row.want, classify(row.err), name)
	}

	source, err := build.Import("github.com/twmb/franz-go/pkg/kgo", ".", 0)
	require.NoError(t, err)
	var exported []string
	declaration := regexp.MustCompile(`(?m)^(?:type |var |\t)(Err[A-Z]\w+) +(?:=|struct)`)
	for _, file := range source.GoFiles {
		code, err := os.ReadFile(filepath.Join(source.Dir, file))
		require.NoError(t, err)
		for _, match := range declaration.FindAllSubmatch(code, -1) {
			exported = append(exported, string(match[1]))
		}
	}
	assert.ElementsMatch(t, exported, slices.Collect(maps.Keys(rows)))
}

func TestErrorsOfTheConnection(t *testing.T) {
	t.Parallel()
	refused := &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	for err, want := range map[error]fault{
		refused:                  clusterFault,
		io.ErrUnexpectedEOF:      clusterFault,
		&net.DNSError{}:          clusterFault,
		context.DeadlineExceeded: clusterFault,

		&tls.CertificateVerificationError{Err: io.EOF}:            credentialFault,
		tls.RecordHeaderError{}:                                   credentialFault,
		&net.OpError{Op: "remote error", Err: tls.AlertError(42)}: credentialFault,
		kerr.SaslAuthenticationFailed:                             credentialFault,
		wrapCredentialError(os.ErrNotExist):                       credentialFault,
		wrapCredentialError(refused):                              clusterFault,
		wrapCredentialError(delegate.Unavailable(io.EOF)):         clusterFault,
	} {
		assert.Equal(t, rule{fault: want}, classify(err), "%v", err)
		assert.Equal(t, rule{fault: want}, classify(fmt.Errorf("%w; %w", kgo.ErrRecordTimeout, err)), "%v behind a timeout", err)
	}
	assert.NotErrorIs(t, new(history).mark(wrapCredentialError(delegate.BadData(io.EOF))), delegate.ErrBadData)
}
