package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/aloestream/aloe/kafka/internal/fault"
)

// diagnosisTimeout bounds the search for the cause of a failed connection.
const diagnosisTimeout = 2 * time.Second

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// diagnose returns the failure of a client's connection, with its cause if that is a disagreement
// about TLS or SASL. It returns nil if the connection turns out to work after all.
//
// A broker that disagrees mostly just hangs up, and so does a proxy whose broker is down. So the
// failure alone proves nothing, and diagnose asks the port what it speaks. It sends no credential.
func diagnose(ctx context.Context, client *kgo.Client, address string, encrypted bool, failure error) error {
	if op, ok := errors.AsType[*net.OpError](failure); ok && op.Op == "dial" {
		return failure
	}
	ctx, cancel := context.WithTimeout(ctx, diagnosisTimeout)
	defer cancel()
	dial, _ := client.OptValue(kgo.Dialer).(dialFunc)
	if config, _ := client.OptValue(kgo.DialTLSConfig).(*tls.Config); encrypted || config != nil {
		if _, err := askMechanisms(ctx, new(net.Dialer).DialContext, address); err == nil {
			return fault.Mismatch("TLS is on, but the broker at "+address+" does not use TLS on that port", failure)
		}
		encrypted = true
	}
	answer, err := askMechanisms(ctx, dial, address)
	if err != nil {
		if !encrypted && speaksTLS(ctx, dial, address) {
			return fault.Mismatch("TLS is off, but the broker at "+address+" requires TLS on that port", failure)
		}
		return failure
	}
	ours, _ := client.OptValue(kgo.SASL).([]sasl.Mechanism)
	if len(ours) == 0 {
		// The broker may have come up only now. One that wants a login hangs up again.
		if failure = client.Ping(ctx); failure == nil || ctx.Err() != nil {
			return failure
		}
	}
	if cause := compareSASL(ours, answer, address); cause != "" {
		return fault.Mismatch(cause, failure)
	}
	return failure
}

// compareSASL returns how the client's mechanisms disagree with the broker's, or "".
func compareSASL(ours []sasl.Mechanism, answer *kmsg.SASLHandshakeResponse, address string) string {
	required := answer.ErrorCode == kerr.UnsupportedSaslMechanism.Code && len(answer.SupportedMechanisms) > 0
	offered := strings.Join(answer.SupportedMechanisms, ", ")
	switch {
	case len(ours) > 0 && answer.ErrorCode == kerr.IllegalSaslState.Code:
		return fmt.Sprintf("SASL is on, but the broker at %s does not use SASL on that port", address)
	case !required:
		return ""
	case len(ours) == 0:
		return fmt.Sprintf("SASL is off, but the broker at %s requires SASL on that port, with one of %s", address, offered)
	case !slices.ContainsFunc(ours, func(m sasl.Mechanism) bool { return slices.Contains(answer.SupportedMechanisms, m.Name()) }):
		return fmt.Sprintf("the SASL mechanism is %s, but the broker at %s offers only %s", ours[0].Name(), address, offered)
	}
	return ""
}

// askMechanisms proposes a SASL mechanism that no broker has, so that the broker lists its own.
func askMechanisms(ctx context.Context, dial dialFunc, address string) (*kmsg.SASLHandshakeResponse, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.Dialer(dial), kgo.WithContext(ctx), kgo.ClientID("aloe"))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return (&kmsg.SASLHandshakeRequest{Mechanism: "NONE"}).RequestWith(ctx, client.SeedBrokers()[0])
}

// speaksTLS reports whether the port answers the start of a TLS handshake in kind.
func speaksTLS(ctx context.Context, dial dialFunc, address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return false
	}
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	if _, ok := conn.(*tls.Conn); ok { // the user's own dialer does TLS
		return false
	}
	err = tls.Client(conn, &tls.Config{ServerName: host}).HandshakeContext(ctx)
	return err == nil || fault.Has[*tls.CertificateVerificationError](err) || fault.IsTLSAlert(err)
}
