package broker

import "time"

// Prefetch says how far a source should read ahead on a broker that counts deliveries or leases its
// messages. There a message that waits is kept from other consumers, and a stop costs it a delivery.
//
// The zero value is ready. It is not safe for concurrent use.
type Prefetch struct {
	since         time.Time // when the current half second began
	current, last int       // the messages that were started in it, and in the one before
}

// Started counts a message that is being pushed.
func (p *Prefetch) Started() { p.StartedMany(1) }

// StartedMany counts n messages, for a source that learns of them later.
func (p *Prefetch) StartedMany(n int) {
	p.advance()
	p.current += n
}

// Window returns how many messages may be waiting or asked for: as many as were started in the last
// second, and at least one. So a fast stream never waits for the broker, and one that is slow,
// paused or held takes a single message at a time.
func (p *Prefetch) Window() int {
	p.advance()
	return max(p.current+p.last, 1)
}

func (p *Prefetch) advance() {
	const half = 500 * time.Millisecond
	switch age := time.Since(p.since); {
	case age >= 2*half:
		p.since, p.current, p.last = time.Now(), 0, 0
	case age >= half:
		p.since, p.current, p.last = p.since.Add(half), 0, p.current
	}
}
