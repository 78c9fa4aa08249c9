package session

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// This file decides whose fault each error is, for senders, endpoints and sources alike.

// Package mqtt publishes and explains these.
var (
	ErrNoSubscribers  = error(&refusal{cause: right, name: "No matching subscribers", text: "no subscription matches the topic, so the broker discarded the message"})
	ErrInvalidMessage = errors.New("invalid message")
	ErrTakenOver      = errors.New("another client connected with the same client ID")
)

var (
	errMalformed = errors.New("the broker sent a malformed packet")
	errSilent    = errors.New("the broker has been silent for longer than the keep-alive")
)

// cause is what an error is put down to.
type cause uint8

const (
	// These are the broker's or the network's fault, so the error is unavailable.

	unexplained cause = iota // The broker does not say. If it hung up, the message in flight is a suspect.
	transient                // The broker is busy, slow or going away, whatever it is sent.

	// These are the set-up's fault, unless the very thing that is refused has worked before.

	login     // The credentials, the client ID, the protocol or the address.
	right     // The right to publish to a topic, or to subscribe as asked.
	topicName // The name of a topic, which may also come from the message; see [suspects].
	qos       // The broker's support for the message's QoS.
	retain    // The broker's support for retained messages.

	// This is the message's fault.

	content
)

// reason is the meaning of a reason code in each kind of packet. The column ack is for PUBACK,
// PUBREC and PUBCOMP. An empty cell, like a code that has no row, is unexplained.
type reason struct {
	name                             string
	connack, ack, suback, disconnect cause
}

// reasons has the codes of MQTT 5 that report a failure or end a connection. The only failure
// in a SUBACK of MQTT 3.1.1 is 0x80.
var reasons = map[byte]reason{
	0x00: {name: "Normal disconnection"},
	0x04: {name: "Disconnect with will message"},
	0x80: {name: "Unspecified error", suback: right},
	0x81: {name: "Malformed packet", connack: login},
	0x82: {name: "Protocol error", connack: login},
	0x83: {name: "Implementation specific error"},
	0x84: {name: "Unsupported protocol version", connack: login},
	0x85: {name: "Client identifier not valid", connack: login},
	0x86: {name: "Bad user name or password", connack: login, disconnect: transient},
	0x87: {name: "Not authorized", connack: login, ack: right, suback: right, disconnect: right},
	0x88: {name: "Server unavailable", connack: transient, disconnect: transient},
	0x89: {name: "Server busy", connack: transient, disconnect: transient},
	0x8A: {name: "Banned", connack: login, disconnect: transient},
	0x8B: {name: "Server shutting down", disconnect: transient},
	0x8C: {name: "Bad authentication method", connack: login, disconnect: transient},
	0x8D: {name: "Keep alive timeout", disconnect: transient},
	0x8E: {name: "Session taken over", disconnect: transient},
	0x8F: {name: "Topic filter invalid", suback: right, disconnect: right},
	0x90: {name: "Topic name invalid", connack: login, ack: topicName, disconnect: topicName},
	0x91: {name: "Packet identifier in use", ack: transient, suback: transient},
	0x92: {name: "Packet identifier not found", ack: transient},
	0x93: {name: "Receive maximum exceeded", disconnect: transient},
	0x94: {name: "Topic alias invalid", disconnect: transient},
	0x95: {name: "Packet too large", connack: login, ack: content, disconnect: content},
	0x96: {name: "Message rate too high", disconnect: transient},
	0x97: {name: "Quota exceeded", connack: transient, ack: transient, suback: transient, disconnect: transient},
	0x98: {name: "Administrative action", disconnect: transient},
	0x99: {name: "Payload format invalid", connack: login, ack: content, disconnect: content},
	0x9A: {name: "Retain not supported", connack: login, ack: retain, disconnect: retain},
	0x9B: {name: "QoS not supported", connack: login, ack: qos, disconnect: qos},
	0x9C: {name: "Use another server", connack: transient, disconnect: transient},
	0x9D: {name: "Server moved", connack: login, disconnect: transient},
	0x9E: {name: "Shared subscriptions not supported", suback: right, disconnect: right},
	0x9F: {name: "Connection rate exceeded", connack: transient, disconnect: transient},
	0xA0: {name: "Maximum connect time", disconnect: transient},
	0xA1: {name: "Subscription identifiers not supported", suback: right, disconnect: right},
	0xA2: {name: "Wildcard subscriptions not supported", suback: right, disconnect: right},
}

// connackCodes311 gives the code of MQTT 5 for each CONNACK code of MQTT 3.1.1.
var connackCodes311 = map[byte]byte{1: 0x84, 2: 0x85, 3: 0x88, 4: 0x86, 5: 0x87}

// causeOf returns what err is put down to.
func causeOf(err error) cause {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.cause
	}
	switch {
	case errors.Is(err, ErrInvalidMessage), errors.Is(err, broker.ErrTooLarge):
		return content
	case broker.CertificateRejected(err):
		return login
	case errors.Is(err, errSilent), errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, errMalformed), errors.Is(err, ErrTakenOver):
		return transient
	}
	return unexplained
}

// denied reports whether the cause lies in the set-up.
func (c cause) denied() bool { return c >= login && c <= retain }

// classify marks err with whose fault it is. worked is when the thing that err denies, if it
// denies any, last worked. classify(nil, t) is nil.
func classify(err error, worked time.Time) error {
	if err == nil || errors.Is(err, stream.ErrConfig) {
		return err
	}
	switch c := causeOf(err); {
	case c == content:
		return delegate.BadData(err)
	case c.denied():
		return broker.Denied(err, worked)
	}
	return delegate.Unavailable(err)
}

// Classify marks an error of a receiver's session, where no message can be at fault. loggedIn and
// subscribed say what has worked in this Run. A denial of that is an outage, and not the set-up's fault.
func Classify(err error, loggedIn, subscribed bool) error {
	c, worked := causeOf(err), subscribed
	if c == login {
		worked = loggedIn
	}
	if c == content || c.denied() && worked {
		return delegate.Unavailable(err)
	}
	return classify(err, time.Time{})
}

// Displaced reports whether err could come from another client connecting with the same ID.
// Not every broker gives that reason, and some answer a race between two logins with "busy".
func Displaced(err error) bool {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.cause == transient || r.cause == unexplained
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op == "read" || op.Op == "write"
	}
	return errors.Is(err, ErrTakenOver) || errors.Is(err, errHungUp)
}

// NoSuchQoS returns the error for a message whose QoS does not exist.
func NoSuchQoS(level int) error {
	return fmt.Errorf("%w: %w", ErrInvalidMessage, refuse(qos, "there is no QoS %d", level))
}

// refusal is an error that the broker has sent as a reason code, or that follows from its CONNACK.
type refusal struct {
	cause     cause
	code      byte   // 0 if there was none
	name      string // of the code, as in [reasons]
	text      string
	reference string // the servers that the broker refers to
}

func (r *refusal) Error() string { return r.text }

// ErrorType implements [broker.CodedError], with names such as NOT_AUTHORIZED.
func (r *refusal) ErrorType() string { return strings.ToUpper(strings.ReplaceAll(r.name, " ", "_")) }

func refuse(c cause, format string, args ...any) error {
	return &refusal{cause: c, text: fmt.Sprintf(format, args...)}
}

// refusalOf returns the error for a reason code in the given kind of packet. p may be nil.
func refusalOf(kind, code byte, p *packets.Properties) error {
	meaning := reasons[code]
	r := &refusal{cause: meaning.ack, code: code, name: meaning.name, text: strings.TrimSpace(fmt.Sprintf("%s (code 0x%02X)", meaning.name, code))}
	switch kind {
	case packets.CONNACK:
		r.cause = meaning.connack
	case packets.SUBACK:
		r.cause = meaning.suback
	case packets.DISCONNECT:
		r.cause = meaning.disconnect
	}
	if p != nil && p.ReasonString != "" {
		r.text += fmt.Sprintf(": %.200q", p.ReasonString)
	}
	if p != nil && p.ServerReference != "" {
		r.reference = p.ServerReference
		r.text += fmt.Sprintf("; it refers to the server %.200q", p.ServerReference)
	}
	return r
}

// refusalOf311 returns the error for a CONNACK code of MQTT 3.1.1.
func refusalOf311(code byte) error {
	if same, ok := connackCodes311[code]; ok {
		return &refusal{cause: reasons[same].connack, name: reasons[same].name, text: fmt.Sprintf("%s (code %d)", reasons[same].name, code)}
	}
	return refusalOf(packets.CONNACK, code, nil)
}
