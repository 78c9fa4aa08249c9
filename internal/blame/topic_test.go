//go:build integration

package blame

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// topic is a topic on a real broker, with a user that has rights to it alone. Each topic has a
// client of its own, so a fault of the output leaves the dead-letter topic open to wrong moves.
type topic interface {
	// write and read are a super user's, and do not use Aloe. read returns all that has ever arrived.
	write(payloads ...string)
	read() []string

	// receive decodes the topic's messages. If deadLetter is not nil, nacks are delegated to it.
	receive(decode codec.Decoder[*string], deadLetter func(context.Context, []byte) error) stream.Stream[*string]
	send(values stream.Stream[*string], mistyped bool) results
	sendOne(ctx context.Context, payload []byte) error
	endpoint() delegate.Endpoint

	// setDenied takes away the right to write, or gives it back.
	setDenied(bool)
	// setDown puts the broker out of the client's reach. It needs the login throughProxy.
	setDown(bool)
	// setRotated makes the broker expect another password, or the client's own again.
	setRotated(bool)
	// disconnect ends the client's connections.
	disconnect()
	identity() *identity
}

type topicMaker func(*testing.T, role, login) topic

// role is what a topic's user does with it.
type role int

const (
	reader role = iota
	writer
)

// login is how a client proves who it is. An MQTT client always has a password and a certificate.
type login int

const (
	byCertificate login = iota
	byPassword
	byToken
	throughProxy // by password, on connections that the test can refuse
)

const typo = "-typo"

// passwordOnBroker returns the password that a broker expects. Clients know only the first.
func passwordOnBroker(rotated bool) string {
	if rotated {
		return "second-password"
	}
	return "first-password"
}

// identity is a client's certificate and key, as files that can be renewed one at a time.
type identity struct {
	t                         *testing.T
	certFile, keyFile         string
	nextCertFile, nextKeyFile string
}

func newIdentity(t *testing.T, certs *testenv.Certs, user string) *identity {
	id := &identity{t: t}
	id.certFile, id.keyFile = certs.IssueClient(t, user)
	id.nextCertFile, id.nextKeyFile = certs.IssueClient(t, user)
	return id
}

func (id *identity) renewCertificate() {
	require.NoError(id.t, os.Rename(id.nextCertFile, id.certFile))
}
func (id *identity) renewKey() { require.NoError(id.t, os.Rename(id.nextKeyFile, id.keyFile)) }

// delegating adds a delegator that hands each failed message's payload to deadLetter, unless that is nil.
func delegating[M any](messages stream.Stream[M], deadLetter func(context.Context, []byte) error, payload func(M) []byte) stream.Stream[M] {
	if deadLetter == nil {
		return messages
	}
	return messages.AddErrorDelegation(delegate.Sending(deadLetter, func(m M, _ error) []byte { return payload(m) }))
}

// project is Map for a function that cannot fail.
func project[T, U any](s stream.Stream[T], f func(T) U) stream.Stream[U] {
	return stream.Map(s, func(_ context.Context, value T) (U, error) { return f(value), nil })
}

func discard[T any](T) struct{} { return struct{}{} }

// bounded returns the context for a call that a test makes to a broker.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}
