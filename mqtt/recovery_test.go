package mqtt_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

func TestBothSidesAreBackSoonAfterALongOutage(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		b, sender := s.automatic(), newSender(t, s.config())
		r := start(t, mqtt.Receive(s.config(), in))
		require.NoError(t, <-enqueue(t, sender, "a"))
		elapse(time.Second)
		s.down.Store(true)
		b.cut()
		for range 100 {
			require.ErrorIs(t, <-enqueue(t, sender, "a"), mqtt.ErrUnconfirmed)
		}
		s.down.Store(false)
		probe := enqueue(t, sender, "a")
		elapse(3 * time.Second)
		require.Len(t, probe, 1)
		assert.NoError(t, <-probe)
		assert.Contains(t, r.logged(), "reconnected")
	})
}

func TestSenderIsPipelinedAgainAfterLostConnections(t *testing.T) {
	for _, losses := range []int{1, 3, 10} {
		scripted(t, func(t *testing.T, s *script) {
			enqueue(t, newSender(t, s.config()), make([]string, 10)...)
			for range losses {
				p := s.accept(packets.Connack{})
				require.NotEmpty(t, p.heard())
				p.send(&packets.Disconnect{ReasonCode: packets.DisconnectServerBusy})
			}
			p := s.accept(packets.Connack{})
			p.confirm(0)
			assert.Len(t, p.heard(), 9, "after %d losses", losses)
		})
	}
}

// Every message has a topic that is new, as with a topic for each device.
func TestSkipLosesNothingToAFaultThatPasses(t *testing.T) {
	for name, broken := range map[string]rules{
		"revoked right":    {publish: answering(0x87)},
		"invalid topics":   {publish: answering(0x90)},
		"quota":            {publish: answering(0x97)},
		"busy":             {publish: dismissing(0x89)},
		"hang-ups":         {publish: hangingUp},
		"expired password": {publish: dismissing(0xA0), connack: 0x86},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				var sent atomic.Int64
				b, numbers := s.automatic(), make(chan uint16, 20)
				r := start(t, mqtt.Send(stream.FromChannel(numbers), newSender(t, s.config()), toOut).
					Consume(func(context.Context, mqtt.Result) error { sent.Add(1); return nil }).
					OnError(delegate.Skip()))
				numbers <- 0
				elapse(time.Second)
				b.set(broken)
				for _, n := range upTo(19) {
					numbers <- 10 * n
				}
				elapse(10 * time.Minute)
				require.EqualValues(t, 1, sent.Load())
				b.set(rules{})
				elapse(10 * time.Second)
				assert.EqualValues(t, 20, sent.Load())
				r.stop()
			})
		})
	}
}

func TestCertificateRenewal(t *testing.T) {
	certs, foreign := testenv.NewCerts(t), testenv.NewCerts(t)
	server := certs.ServerTLS()
	server.ClientAuth = tls.RequireAndVerifyClientCert
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go acceptLogin(conn)
		}
	}()
	install := func(from, to string) {
		pem, err := os.ReadFile(from)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(to, pem, 0o600))
	}
	files := mqtt.TLS{CAFile: t.TempDir() + "/ca", CertFile: t.TempDir() + "/cert", KeyFile: t.TempDir() + "/key"}
	install(foreign.CAFile, files.CAFile)
	install(foreign.ClientCertFile, files.CertFile)
	install(foreign.ClientKeyFile, files.KeyFile)
	began, out := time.Now(), newSender(t, mqtt.Config{URL: "mqtts://" + listener.Addr().String(), TLS: files}).Endpoint("out")

	assertFault(t, began, setUp, out.Check(t.Context())) // The client does not trust the broker.
	install(certs.CAFile, files.CAFile)
	assertFault(t, began, setUp, out.Check(t.Context())) // The broker does not trust the client.
	install(certs.ClientCertFile, files.CertFile)
	err = out.Check(t.Context())
	assertFault(t, began, unavailable, err)
	assert.ErrorContains(t, err, "does not match")
	install(certs.ClientKeyFile, files.KeyFile)
	assert.NoError(t, out.Check(t.Context()))
}

// acceptLogin answers a CONNECT, and hangs up at the next packet.
func acceptLogin(conn net.Conn) {
	defer conn.Close()
	if _, err := packets.ReadPacket(conn); err == nil {
		_, _ = new(packets.Connack).WriteTo(conn)
		_, _ = packets.ReadPacket(conn)
		return
	}
	// Closing a socket with unread data would reset it, and the client could miss the alert.
	_, _ = io.Copy(io.Discard, conn.(*tls.Conn).NetConn())
}
