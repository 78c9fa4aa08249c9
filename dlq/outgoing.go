package dlq

import (
	"slices"
	"strings"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq/internal/ledger"
)

// destination is a topic of some system.
type destination struct{ system, topic string }

// outgoing is a letter that a replay has selected.
type outgoing struct {
	// letter is what is to be sent, from the queue or from a file.
	letter Letter
	// original is the queue's letter that it stands for. If there is none, identity stands in for its place.
	original *Letter
	identity ledger.Fingerprint
	// repeated is set if its file has had it before.
	repeated bool
	// stalePartition is set if its file has corrected its key or its topic, and not its partition.
	stalePartition bool

	destination
	partition     int32 // -1 lets the key pick
	repartitioned bool

	// messages has the fingerprints that any other letter of its message shares.
	messages  []ledger.Fingerprint
	duplicate bool // It is closed without being sent.
	confirmed bool
}

// fromQueue returns a letter of the queue as one to send.
func fromQueue(l *Letter) *outgoing {
	p := &outgoing{letter: *l}
	p.original = &p.letter
	return p
}

// aim sets the destination, which is the letter's source unless one is given.
func (p *outgoing) aim(to destination) {
	if p.destination, p.partition = to, -1; to.topic == "" {
		p.destination = sourceOf(&p.letter)
	}
	if o := p.original; o != nil && hasSourceOffset(o) {
		p.messages = append(p.messages, messageFingerprint(o, p.destination))
	}
	if l := &p.letter; hasSourceOffset(l) && (p.original == nil || !sameMessage(l, p.original)) {
		p.messages = append(p.messages, messageFingerprint(l, p.destination))
	}
}

// sourceOf takes the system in either case, since a person may have typed it.
func sourceOf(l *Letter) destination {
	return destination{strings.ToLower(strings.TrimSpace(l.Source.System)), l.Source.Topic}
}

// status returns the letter's status, as far as the states know it now.
func (p *outgoing) status(s *states) Status {
	if p.original != nil {
		return s.table.Status(ledger.PlaceOf(p.original))
	}
	if s.sent.hasAny(p.identity) { // That is later than any Replay.Again.
		return Status{State: StateReplayed, Time: s.again.Add(1)}
	}
	return Status{}
}

// record adds to the changes that the letter has been replayed.
func (p *outgoing) record(changes *ledger.Changes, status Status) {
	var sent []ledger.Fingerprint
	if status.Duplicate = p.duplicate; !p.duplicate {
		sent = p.messages
	}
	if p.original == nil {
		changes.Add(status, nil, append(sent, p.identity)...)
		return
	}
	if p.destination != sourceOf(p.original) {
		status.To = p.topic
	}
	status.Edited = !p.duplicate && p.edited()
	changes.Add(status, new(ledger.PlaceOf(p.original)), sent...)
}

func (p *outgoing) edited() bool {
	l, o := &p.letter, p.original
	return !sameBytes(l.Key, o.Key) || !sameBytes(l.Value, o.Value) ||
		!slices.EqualFunc(l.Headers, o.Headers, func(a, b alo.Header) bool { return a.Key == b.Key && sameBytes(a.Value, b.Value) })
}

// headers returns the headers that the letter is sent with.
func (p *outgoing) headers() []alo.Header {
	var link []alo.Header
	if p.original != nil {
		link = append(link, linkTo(p.original))
	}
	return replayHeaders(&p.letter, p.topic, link...)
}
