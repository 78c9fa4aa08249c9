package session

import (
	"errors"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream/broker"
)

func TestARefusalNamesItsReasonCode(t *testing.T) {
	for want, err := range map[string]error{
		"NOT_AUTHORIZED":            refusalOf(packets.PUBACK, 0x87, &packets.Properties{ReasonString: "device 7"}),
		"BAD_USER_NAME_OR_PASSWORD": refusalOf311(4),
		"":                          refusalOf(packets.PUBACK, 0xEE, nil),
	} {
		coded, ok := errors.AsType[broker.CodedError](classify(err, time.Time{}))
		require.True(t, ok)
		assert.Equal(t, want, coded.ErrorType())
	}
}
