package stream_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

func TestAnInvalidStreamReportsItsMistake(t *testing.T) {
	mistake := errors.New("the size is negative")
	assert.ErrorIs(t, stream.FromSource(broker.Invalid[int](mistake)).Run(t.Context()), mistake)
	assert.ErrorIs(t, stream.FromSource(broker.Invalid[int](nil)).Run(t.Context()), stream.ErrConfig)
}
