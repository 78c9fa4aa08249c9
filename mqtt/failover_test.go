package mqtt_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/mqtt"
)

// cluster returns a config whose every address leads to the script, and a function that returns
// the addresses that have been dialled since its last call.
func (s *script) cluster() (mqtt.Config, func() []string) {
	config, dialled := s.config(), make(chan string, 100)
	dial := config.Dial
	config.URL = "mqtt://a.test"
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		dialled <- address
		return dial(ctx, network, address)
	}
	return config, func() (all []string) {
		for synctest.Wait(); len(dialled) > 0; {
			all = append(all, <-dialled)
		}
		return all
	}
}

func referring(to string) *packets.Properties { return &packets.Properties{ServerReference: to} }

func TestFallbackServers(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		config, dialled := s.cluster()
		config.FallbackURLs = []string{"mqtt://b.test:1884"}
		r := start(t, mqtt.Receive(config, in))
		s.greeted() // and never answered
		p := s.subscribed()
		assert.Equal(t, []string{"a.test:1883", "b.test:1884"}, dialled())

		p.cut()
		s.greeted().cut()
		p = s.accept(resumed)
		assert.Equal(t, []string{"b.test:1884", "a.test:1883"}, dialled())
		expect[*packets.Subscribe](p) // This server's session may have other filters.
		r.stop()
	})
}

func TestBusyServerDoesNotHideAWrongPassword(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		config, _ := s.cluster()
		config.FallbackURLs = []string{"mqtt://b.test"}
		r := start(t, mqtt.Receive(config, in))
		s.accept(packets.Connack{ReasonCode: packets.ConnackServerBusy})
		s.accept(packets.Connack{ReasonCode: packets.ConnackBadUsernameOrPassword})
		assertFault(t, time.Now(), setUp, r.wait())
		assert.ErrorContains(t, r.wait(), "Server busy")
	})
}

func TestRedirects(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		config, dialled := s.cluster()
		config.FollowRedirects = true
		r := start(t, mqtt.Receive(config, in))
		s.accept(packets.Connack{ReasonCode: packets.ConnackUseAnotherServer, Properties: referring("b.test:1884 c.test")})
		p := s.subscribed()
		assert.Equal(t, []string{"a.test:1883", "b.test:1884"}, dialled())

		p.cut()
		p = s.subscribed()
		assert.Equal(t, []string{"a.test:1883"}, dialled(), "a temporary referral is for one connection")

		p.send(&packets.Disconnect{ReasonCode: packets.DisconnectServerMoved, Properties: referring("c.test")})
		p = s.subscribed()
		require.Empty(t, p.heard())
		p.cut()
		s.greeted().cut()
		s.subscribed()
		assert.Equal(t, []string{"c.test:1883", "c.test:1883", "a.test:1883"}, dialled(), "a permanent one lasts until it fails")
		r.stop()
	})
}

func TestRedirectsEnd(t *testing.T) {
	for reference, dials := range map[string]int{"b.test": 4, "me@b.test": 1, "b.test/path": 1, "": 1} {
		scripted(t, func(t *testing.T, s *script) {
			config, dialled := s.cluster()
			config.FollowRedirects = true
			s.automatic().set(rules{connack: packets.ConnackUseAnotherServer, terms: referring(reference)})
			assertFault(t, time.Now(), unavailable, mqtt.Receive(config, in).Run(t.Context()))
			assert.Len(t, dialled(), dials, reference)
		})
	}
}
