package mqtt_test

import (
	"bytes"
	"context"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/mqtt"
)

func TestSubscriptionIsCheckedAgainstTheConnack(t *testing.T) {
	limits := packets.Properties{SharedSubAvailable: new(byte(0)), WildcardSubAvailable: new(byte(0)), SessionExpiryInterval: new(uint32(3600))}
	for want, subscription := range map[string]mqtt.Subscription{
		"no shared subscriptions":   {Filters: []string{"in", "$share/g/in"}},
		"no wildcard subscriptions": {Filters: []string{"in/+"}},
		"for only 1h0m0s":           {Filters: in.Filters, SessionExpiry: 2 * time.Hour},
	} {
		scripted(t, func(t *testing.T, s *script) {
			s.automatic().set(rules{terms: &limits})
			for _, err := range []error{mqtt.CreateSession(t.Context(), s.config(), subscription), start(t, mqtt.Receive(s.config(), subscription)).wait()} {
				assertFault(t, time.Now(), setUp, err)
				assert.ErrorContains(t, err, want)
			}
		})
	}
	for expiry, warnings := range map[time.Duration]int{0: 1, time.Hour: 0} {
		scripted(t, func(t *testing.T, s *script) {
			s.automatic().set(rules{terms: &limits})
			r := start(t, mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, SessionExpiry: expiry}))
			elapse(time.Second)
			r.stop()
			assert.Equal(t, warnings, bytes.Count([]byte(r.logged()), []byte("session_expiry=1h0m0s")))
		})
	}
}

func numberedFilters(n int) (s mqtt.Subscription) {
	for i := range n {
		s.Filters = append(s.Filters, "in/"+strconv.Itoa(i))
	}
	return s
}

func TestFiltersAreSentEightAtATime(t *testing.T) {
	for _, last := range []byte{1, 0x80} {
		scriptedBoth(t, func(t *testing.T, s *script) {
			created := later(func() error { return mqtt.CreateSession(t.Context(), s.config(), numberedFilters(9)) })
			p := s.accept(packets.Connack{})
			first, second := expect[*packets.Subscribe](p), expect[*packets.Subscribe](p)
			require.Len(t, first.Subscriptions, 8)
			require.Len(t, second.Subscriptions, 1)
			p.subackOf(first.PacketID, bytes.Repeat([]byte{1}, 8)...)
			require.Empty(t, p.heard(), "it left before the last filter was granted")
			if p.subackOf(second.PacketID, last); last == 1 {
				assert.NoError(t, next(t, created))
			} else {
				assert.ErrorContains(t, next(t, created), `refused the filter "in/8"`)
			}
		})
	}
}

func TestCreateSessionOutlastsOtherReplicasAndABusyBroker(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		created := later(func() error { return mqtt.CreateSession(t.Context(), s.config(), in) })
		s.accept(packets.Connack{}).send(&packets.Disconnect{ReasonCode: packets.DisconnectSessionTakenOver})
		s.greeted().cut()
		s.accept(packets.Connack{ReasonCode: packets.ConnackServerBusy})
		s.subscribed()
		require.NoError(t, next(t, created))
	})
}

// wholeConn fails the test if it is half closed.
type wholeConn struct {
	net.Conn
	t *testing.T
}

func (c wholeConn) CloseWrite() error {
	c.t.Error("a half-close makes some brokers drop the last acks")
	return nil
}

func TestStopDoesNotHalfClose(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		config := s.config()
		config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := s.config().Dial(ctx, network, address)
			return wholeConn{conn, t}, err
		}
		r := start(t, mqtt.Receive(config, in))
		p := s.subscribed()
		r.stop()
		expect[*packets.Disconnect](p)
	})
}
