package fault

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"os"
	"os/exec"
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

// errorCodes returns every error code that franz-go knows.
func errorCodes() (all []*kerr.Error) {
	for code := int16(-1); code < math.MaxInt16; code++ {
		if err := kerr.TypedErrorForCode(code); err != nil && err.Code == code {
			all = append(all, err)
		}
	}
	return all
}

func TestEveryErrorCodeHasOneRow(t *testing.T) {
	t.Parallel()
	require.Greater(t, len(errorCodes()), 130)
	for _, code := range errorCodes() {
		var rules []Rule
		for _, row := range table {
			if IsAny(code, row.errors...) {
				rules = append(rules, row.Rule)
			}
		}
		if assert.Len(t, rules, 1, code.Message) {
			assert.Equal(t, rules[0], Classify(fmt.Errorf("wrapped: %w", code)), code.Message)
			// franz-go keeps such an answer to a request for a producer ID for good.
			assert.True(t, code.Retriable || rules[0].Renew || rules[0].Kind != Cluster, "%s needs a new client", code.Message)
		}
	}
}

func TestEveryErrorOfTheClientHasARule(t *testing.T) {
	t.Parallel()
	rows := map[string]struct {
		err  error
		want Rule
	}{
		"ErrRecordTimeout":      {kgo.ErrRecordTimeout, Rule{}},
		"ErrRecordRetries":      {kgo.ErrRecordRetries, Rule{}},
		"ErrMaxBuffered":        {kgo.ErrMaxBuffered, Rule{}},
		"ErrAborting":           {kgo.ErrAborting, Rule{}},
		"ErrFirstReadEOF":       {&kgo.ErrFirstReadEOF{}, Rule{}},
		"ErrGroupSession":       {&kgo.ErrGroupSession{Err: errors.New("anything")}, Rule{}},
		"ErrClientClosed":       {kgo.ErrClientClosed, Rule{Fatal: true}},
		"ErrMaxDecompress":      {kgo.ErrMaxDecompress, Rule{Fatal: true}},
		"ErrDecompressTooLarge": {&kgo.ErrDecompressTooLarge{}, Rule{Fatal: true}},
		"ErrDataLoss":           {&kgo.ErrDataLoss{}, Rule{Kind: Offset, Fatal: true}},
	}
	for name, row := range rows {
		assert.Equal(t, row.want, Classify(row.err), name)
	}

	listed, err := exec.CommandContext(t.Context(), "go", "list", "-json=Dir,GoFiles", "github.com/twmb/franz-go/pkg/kgo").Output()
	require.NoError(t, err)
	var source struct {
		Dir     string
		GoFiles []string
	}
	require.NoError(t, json.Unmarshal(listed, &source))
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
	for err, want := range map[error]Kind{
		refused:                  Cluster,
		io.ErrUnexpectedEOF:      Cluster,
		&net.DNSError{}:          Cluster,
		context.DeadlineExceeded: Cluster,

		&tls.CertificateVerificationError{Err: io.EOF}:            Credential,
		tls.RecordHeaderError{}:                                   Credential,
		&net.OpError{Op: "remote error", Err: tls.AlertError(42)}: Credential,
		kerr.SaslAuthenticationFailed:                             Credential,
		WrapCredentialError(os.ErrNotExist):                       Credential,
		WrapCredentialError(refused):                              Cluster,
		WrapCredentialError(delegate.Unavailable(io.EOF)):         Cluster,
	} {
		assert.Equal(t, Rule{Kind: want}, Classify(err), "%v", err)
		assert.Equal(t, Rule{Kind: want}, Classify(fmt.Errorf("%w; %w", kgo.ErrRecordTimeout, err)), "%v behind a timeout", err)
	}
	assert.NotErrorIs(t, new(History).Mark(WrapCredentialError(delegate.BadData(io.EOF))), delegate.ErrBadData)
}
