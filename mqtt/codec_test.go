package mqtt_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestEncodeAddsUserProperties(t *testing.T) {
	item := func(v string) []mqtt.UserProperty { return []mqtt.UserProperty{{Key: "item", Value: v}} }
	m, err := mqtt.Encode("out", codec.ToJSON[string], nil, item, item)("tea")
	require.NoError(t, err)
	assert.Equal(t, append(item("tea"), item("tea")...), m.UserProperties)
	assert.Nil(t, mqtt.Encode("out", codec.ToJSON[string], nil, item, nil))
}

func TestDecodeRefusesATimeout(t *testing.T) {
	decoded := mqtt.Decode(streamtest.NewSource[*mqtt.Message]().Stream(), codec.JSON[int](), stream.Timeout(time.Second))
	assert.ErrorIs(t, decoded.Run(t.Context()), stream.ErrConfig)
}
