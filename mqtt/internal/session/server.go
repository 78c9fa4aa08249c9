package session

import (
	"context"
	"math"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/aloestream/aloe/stream/broker"
)

// Server is how to reach a broker: an mqtt.Config that has been checked and given its defaults.
// It is safe for concurrent use.
type Server struct {
	Targets         []Target
	FollowRedirects bool
	TLS             broker.TLS
	Dial            func(ctx context.Context, network, address string) (net.Conn, error)
	// Login returns what one connection to a target logs in with.
	Login     func(context.Context, Target) (Login, error)
	Anonymous bool // there is no login that the broker could name a client after

	V311                                   bool
	ClientID, SenderID                     string
	Will                                   *Will
	KeepAlive, ConnectTimeout, SendTimeout time.Duration

	mu           sync.Mutex // guards the fields below
	current      int        // the target to try first
	referral     *referral  // comes before any target
	refusedSince time.Time  // when the login was first refused since it last worked
}

// Host names the first target, for metrics and traces.
func (srv *Server) Host() string { return srv.Targets[0].URL.Hostname() }

// Target is one address of a broker.
type Target struct {
	URL               *url.URL // without its credentials
	Address           string   // host:port
	Secure, WebSocket bool
}

// Login is an mqtt.Credentials that has been checked and given its defaults.
type Login struct {
	Target             Target
	Header             http.Header
	Username, Password string
	Auth               Auth
}

// Auth is mqtt.Auth, which explains it.
type Auth struct {
	Method  string
	Data    []byte
	Respond func(ctx context.Context, challenge []byte) ([]byte, error)
	Verify  func(data []byte) error
}

// Will is an mqtt.Will that has been checked.
type Will struct {
	Topic   string
	Payload []byte
	QoS     byte
	Retain  bool
	Delay   uint32 // in seconds
}

func (srv *Server) dialect() dialect {
	if srv.V311 {
		return v311{}
	}
	return v5{}
}

// Seconds rounds d up to whole seconds, as far as MQTT can count.
func Seconds(d time.Duration) uint32 {
	return uint32((min(d, math.MaxUint32*time.Second) + time.Second - 1) / time.Second)
}
