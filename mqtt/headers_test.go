package mqtt

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

func letterTo(topic string, m *Message) alo.Message {
	return delegate.Letter(delegate.Failure{Err: errors.New("two\nlines"), Attempts: 1, Source: new(m.Source())}, topic, 0)
}

func TestExpiryIsSuspendedOnlyWhereALetterWasSent(t *testing.T) {
	letter := letterTo("dead", &Message{Topic: "in", Expiry: time.Minute})
	assert.Zero(t, fromSource(letter, "dead").Expiry)
	assert.Equal(t, time.Minute, fromSource(letter, "elsewhere").Expiry)
}

func TestOnlyTheMovesErrorMessageLosesItsLineBreaks(t *testing.T) {
	own := UserProperty{delegate.HeaderErrorMessage, "my\nown"}
	letter := letterTo("dead", &Message{Topic: "in", Payload: []byte("v"), UserProperties: []UserProperty{own}})
	got := overTheWire(t, fromSource(letter, "dead")).Source()
	assert.Equal(t, alo.Header{Key: own.Key, Value: []byte(own.Value)}, got.Headers[0])
	message, _ := got.Header(delegate.HeaderErrorMessage)
	assert.Equal(t, "two lines", string(message))
}
