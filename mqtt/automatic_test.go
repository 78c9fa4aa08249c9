package mqtt_test

import (
	"cmp"
	"sync"
	"testing/synctest"

	"github.com/eclipse/paho.golang/packets"
)

// automatic is a scripted broker that answers by itself, by rules that a test can change.
// It keeps no sessions.
type automatic struct {
	mu    sync.Mutex
	rules rules
	peers []*peer
}

// rules are how an automatic broker answers. The zero rules accept everything.
type rules struct {
	connack, suback byte
	terms           *packets.Properties
	publish         func(*peer, *packets.Publish)
}

func answering(code byte) func(*peer, *packets.Publish) {
	return func(p *peer, m *packets.Publish) {
		if code == 0 {
			p.ack(packets.PUBACK, m.PacketID)
		} else {
			p.send(&packets.Puback{PacketID: m.PacketID, ReasonCode: code})
		}
	}
}

func dismissing(code byte) func(*peer, *packets.Publish) {
	return func(p *peer, _ *packets.Publish) { p.send(&packets.Disconnect{ReasonCode: code}) }
}

func hangingUp(p *peer, _ *packets.Publish) { p.cut() }

func (s *script) automatic() *automatic {
	b, ended := new(automatic), make(chan struct{})
	s.t.Cleanup(func() { close(ended) })
	go func() {
		for {
			select {
			case p := <-s.accepted:
				b.mu.Lock()
				b.peers = append(b.peers, p)
				b.mu.Unlock()
				go b.serve(p)
			case <-ended:
				return
			}
		}
	}()
	return b
}

func (b *automatic) serve(p *peer) {
	for {
		select {
		case cp := <-p.incoming:
			b.answer(p, cp.Content)
		case <-p.gone:
			return
		}
	}
}

func (b *automatic) answer(p *peer, packet packets.Packet) {
	b.mu.Lock()
	r := b.rules
	b.mu.Unlock()
	switch packet := packet.(type) {
	case *packets.Connect:
		p.connack(packets.Connack{ReasonCode: r.connack, Properties: r.terms})
	case *packets.Subscribe:
		p.suback(cmp.Or(r.suback, 1))
	case *packets.Publish:
		if r.publish == nil {
			r.publish = answering(0)
		}
		r.publish(p, packet)
	}
}

func (b *automatic) set(r rules) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rules = r
}

// cut ends every connection, and waits until the clients have noticed.
func (b *automatic) cut() {
	b.mu.Lock()
	for _, p := range b.peers {
		p.cut()
	}
	b.mu.Unlock()
	synctest.Wait()
}
