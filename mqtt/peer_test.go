package mqtt_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.golang/packets"
	old "github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/mqtt"
)

// script is a broker that does only what a test tells it to. It is reached through in-memory
// connections, so that its tests run in virtual time. It reads and writes with Paho alone.
type script struct {
	t        *testing.T
	version  mqtt.Version
	accepted chan *peer
	down     atomic.Bool
	dials    atomic.Int64
}

var errDown = errors.New("connection refused")

// scripted runs test in a bubble, against MQTT 5.
func scripted(t *testing.T, test func(*testing.T, *script)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newScript(t, mqtt.V5)) })
}

// scriptedBoth runs test in a bubble for each version of the protocol.
func scriptedBoth(t *testing.T, test func(*testing.T, *script)) {
	t.Helper()
	eachVersion(t, func(t *testing.T, version mqtt.Version) {
		synctest.Test(t, func(t *testing.T) { test(t, newScript(t, version)) })
	})
}

func newScript(t *testing.T, version mqtt.Version) *script {
	return &script{t: t, version: version, accepted: make(chan *peer, 100)}
}

func (s *script) config() mqtt.Config {
	return mqtt.Config{URL: "mqtt://127.0.0.1", ClientID: "client", Version: s.version, AssumeSubscribers: true,
		Dial: func(context.Context, string, string) (net.Conn, error) {
			s.dials.Add(1)
			if s.down.Load() {
				return nil, errDown
			}
			client, server := net.Pipe()
			s.serve(server)
			return client, nil
		}}
}

// peer is the broker's end of one connection. It answers pings, and hangs up on a DISCONNECT.
type peer struct {
	*script
	conn     net.Conn
	connect  *packets.Connect
	incoming chan *packets.ControlPacket // MQTT 3.1.1 is translated
	outgoing chan []byte
	gone     chan struct{}
	written  atomic.Int64 // packets that the client has read
	pings    atomic.Int64
	mute     atomic.Bool
}

func (s *script) serve(conn net.Conn) {
	p := &peer{script: s, conn: conn, gone: make(chan struct{}),
		incoming: make(chan *packets.ControlPacket, 1<<17), outgoing: make(chan []byte, 1<<14)}
	var running sync.WaitGroup
	running.Go(p.read)
	running.Go(func() {
		for {
			select {
			case b := <-p.outgoing:
				if _, err := conn.Write(b); err == nil {
					p.written.Add(1)
				}
			case <-p.gone:
				return
			}
		}
	})
	s.t.Cleanup(func() { p.cut(); running.Wait() })
	s.accepted <- p
}

func (p *peer) read() {
	defer close(p.gone)
	defer p.cut()
	for {
		cp, err := p.readPacket()
		if err != nil {
			return
		}
		if cp.Type == packets.PINGREQ {
			if p.pings.Add(1); !p.mute.Load() {
				p.raw(packets.PINGRESP<<4, 0)
			}
			continue
		}
		if p.incoming <- cp; cp.Type == packets.DISCONNECT {
			return
		}
	}
}

func (p *peer) readPacket() (*packets.ControlPacket, error) {
	if p.version == mqtt.V5 {
		return packets.ReadPacket(p.conn)
	}
	read, err := old.ReadPacket(p.conn)
	if err != nil {
		return nil, err
	}
	var wire bytes.Buffer
	_ = read.Write(&wire)
	cp := packets.NewControlPacket(wire.Bytes()[0] >> 4)
	switch read := read.(type) {
	case *old.ConnectPacket:
		cp.Content = &packets.Connect{ClientID: read.ClientIdentifier, CleanStart: read.CleanSession, KeepAlive: read.Keepalive,
			Username: read.Username, Password: read.Password, ProtocolVersion: read.ProtocolVersion,
			WillTopic: read.WillTopic, WillMessage: read.WillMessage, WillQOS: read.WillQos, WillRetain: read.WillRetain}
	case *old.SubscribePacket:
		subscribe := &packets.Subscribe{PacketID: read.MessageID}
		for i, topic := range read.Topics {
			subscribe.Subscriptions = append(subscribe.Subscriptions, packets.SubOptions{Topic: topic, QoS: read.Qoss[i]})
		}
		cp.Content = subscribe
	case *old.PublishPacket:
		cp.Content = &packets.Publish{Topic: read.TopicName, Payload: read.Payload, PacketID: read.MessageID, QoS: read.Qos, Retain: read.Retain}
	case *old.DisconnectPacket:
	default: // the rest are also valid MQTT 5
		return packets.ReadPacket(&wire)
	}
	return cp, nil
}

func (p *peer) cut()          { _ = p.conn.Close() }
func (p *peer) raw(b ...byte) { p.outgoing <- b }

func (p *peer) send(packet packets.Packet) {
	var wire bytes.Buffer
	_, err := packet.WriteTo(&wire)
	require.NoError(p.t, err)
	p.raw(wire.Bytes()...)
}

// expect returns the client's next packet, which must be a P.
func expect[P packets.Packet](p *peer) P {
	p.t.Helper()
	content, ok := next(p.t, p.incoming).Content.(P)
	require.True(p.t, ok, "the next packet is not a %T", content)
	return content
}

// greeted returns the next connection, with its CONNECT read and not answered.
func (s *script) greeted() *peer {
	s.t.Helper()
	p := next(s.t, s.accepted)
	p.connect = expect[*packets.Connect](p)
	return p
}

func (s *script) accept(ack packets.Connack) *peer {
	s.t.Helper()
	p := s.greeted()
	p.connack(ack)
	return p
}

func (p *peer) connack(ack packets.Connack) {
	switch {
	case p.version == mqtt.V5:
		p.send(&ack)
	case ack.SessionPresent:
		p.raw(packets.CONNACK<<4, 2, 1, ack.ReasonCode)
	default:
		p.raw(packets.CONNACK<<4, 2, 0, ack.ReasonCode)
	}
}

var resumed = packets.Connack{SessionPresent: true}

// subscribed accepts a new session, and grants its one filter.
func (s *script) subscribed() *peer {
	s.t.Helper()
	p := s.accept(packets.Connack{})
	p.suback(expect[*packets.Subscribe](p).Subscriptions[0].QoS)
	return p
}

func (p *peer) suback(code byte) { p.subackOf(1, code) }

func (p *peer) subackOf(id uint16, codes ...byte) {
	if p.version == mqtt.V5 {
		p.send(&packets.Suback{PacketID: id, Reasons: codes})
	} else {
		p.raw(append([]byte{packets.SUBACK << 4, byte(2 + len(codes)), 0, byte(id)}, codes...)...)
	}
}

func (p *peer) publish(m *packets.Publish) {
	if p.version == mqtt.V5 {
		p.send(m)
		return
	}
	var wire bytes.Buffer
	require.NoError(p.t, (&old.PublishPacket{
		FixedHeader: old.FixedHeader{MessageType: old.Publish, Qos: m.QoS, Retain: m.Retain, Dup: m.Duplicate},
		TopicName:   m.Topic, MessageID: m.PacketID, Payload: m.Payload,
	}).Write(&wire))
	p.raw(wire.Bytes()...)
}

// deliver sends QoS 1 messages whose payloads are their identifiers.
func (p *peer) deliver(ids ...uint16) {
	for _, id := range ids {
		p.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: id, Payload: []byte(strconv.Itoa(int(id)))})
	}
}

func (p *peer) ack(kind byte, id uint16) { p.raw(kind<<4, 2, byte(id>>8), byte(id)) }

// heard returns the packets that the client sends before it comes to rest.
func (p *peer) heard() (all []*packets.ControlPacket) {
	synctest.Wait()
	for len(p.incoming) > 0 {
		all = append(all, <-p.incoming)
	}
	return all
}

// acked returns the identifiers of the PUBACKs among those.
func (p *peer) acked() (ids []uint16) {
	for _, cp := range p.heard() {
		if cp.Type == packets.PUBACK {
			ids = append(ids, cp.PacketID())
		}
	}
	return ids
}

// confirm answers the next PUBLISH with a PUBACK, and returns it.
func (p *peer) confirm(code byte) *packets.Publish {
	p.t.Helper()
	m := expect[*packets.Publish](p)
	if code == 0 {
		p.ack(packets.PUBACK, m.PacketID)
	} else {
		p.send(&packets.Puback{PacketID: m.PacketID, ReasonCode: code})
	}
	return m
}

// elapse lets virtual time go by.
func elapse(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}
