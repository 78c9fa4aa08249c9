package crash

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	notesVersion = 1
	// maxSuspects bounds the size of the notes. The oldest suspect makes room.
	maxSuspects = 16
)

// Notes is broker.CrashNotes, which explains the fields.
type Notes struct {
	Owner    uint32
	Deaths   int
	Until    int64
	Control  time.Duration
	Suspects []Suspect
}

// Suspect is broker.Suspect, which explains the fields.
type Suspect struct {
	ID        uint64
	Position  int64
	Deaths    int
	Running   bool
	Decisive  bool
	Convicted bool
}

// flags returns the suspect's flags in the order of their stored bits.
func (s *Suspect) flags() []*bool { return []*bool{&s.Running, &s.Decisive, &s.Convicted} }

// IsZero reports whether the notes say nothing.
func (n Notes) IsZero() bool { return n.equal(Notes{}) }

func (n Notes) equal(other Notes) bool {
	return n.Owner == other.Owner && n.Deaths == other.Deaths && n.Until == other.Until && n.Control == other.Control &&
		slices.Equal(n.Suspects, other.Suspects)
}

func (n Notes) clone() Notes {
	n.Suspects = slices.Clone(n.Suspects)
	return n
}

// suspect returns nil if the notes do not name the message.
func (n *Notes) suspect(id uint64) *Suspect {
	if i := slices.IndexFunc(n.Suspects, func(s Suspect) bool { return s.ID == id }); i >= 0 {
		return &n.Suspects[i]
	}
	return nil
}

// add returns the entry of a message, and makes one if there is none.
func (n *Notes) add(m Message) *Suspect {
	if n.suspect(m.ID) == nil {
		n.Suspects = append(n.Suspects[max(len(n.Suspects)+1-maxSuspects, 0):], Suspect{ID: m.ID, Position: m.Position})
	}
	return n.suspect(m.ID)
}

func (n *Notes) remove(unwanted func(Suspect) bool) {
	n.Suspects = slices.DeleteFunc(n.Suspects, unwanted)
}

// Inherited returns what the notes mean once nobody owns their lane: an Owner that is still set has died.
func (n Notes) Inherited() Notes { return n.inheritedBy(0) }

// inheritedBy returns what the notes mean to a new owner in the given process. A process that finds
// its own name there was expelled or could not store its last notes, and has plainly not died.
func (n Notes) inheritedBy(process uint32) Notes {
	died := n.Owner != 0 && n.Owner != process
	n = n.clone()
	if n.Owner = 0; died {
		n.Deaths++
	}
	for i := range n.Suspects {
		s := &n.Suspects[i]
		if died && s.Running {
			s.Deaths, s.Convicted = s.Deaths+1, s.Decisive
		}
		s.Running, s.Decisive = false, false
	}
	n.remove(func(s Suspect) bool { return s.Deaths == 0 })
	return n
}

// Encode returns the stored form of the notes, which docs/crashes.md defines. Notes that say nothing
// take no bytes.
func (n Notes) Encode() []byte {
	if n.IsZero() {
		return nil
	}
	b := binary.BigEndian.AppendUint32([]byte{notesVersion}, n.Owner)
	numbers := []uint64{uint64(n.Deaths), uint64(n.Until), uint64(n.Control.Milliseconds())}
	for _, s := range n.Suspects {
		var bits uint64
		for i, set := range s.flags() {
			if *set {
				bits |= 1 << i
			}
		}
		numbers = append(numbers, s.ID, uint64(s.Position), uint64(s.Deaths), bits)
	}
	for _, number := range numbers {
		b = binary.AppendUvarint(b, number)
	}
	return b
}

var errDamaged = errors.New("the crash notes are damaged")

// DecodeNotes is the inverse of [Notes.Encode].
func DecodeNotes(b []byte) (Notes, error) {
	const headerSize = 1 + 4
	switch {
	case len(b) == 0:
		return Notes{}, nil
	case b[0] != notesVersion:
		return Notes{}, fmt.Errorf("the crash notes have the unknown version %d", b[0])
	case len(b) < headerSize:
		return Notes{}, errDamaged
	}
	rest, damaged := b[headerSize:], false
	next := func(most uint64) uint64 {
		v, size := binary.Uvarint(rest)
		rest, damaged = rest[max(size, 0):], damaged || size <= 0 || v > most
		return v
	}
	n := Notes{
		Owner: binary.BigEndian.Uint32(b[1:]), Deaths: int(next(math.MaxInt32 - 1)), Until: int64(next(math.MaxInt64)),
		Control: time.Duration(next(math.MaxUint32)) * time.Millisecond,
	}
	for len(rest) > 0 && !damaged && len(n.Suspects) < maxSuspects {
		s := Suspect{ID: next(math.MaxUint64), Position: int64(next(math.MaxInt64)), Deaths: int(next(math.MaxInt32 - 1))}
		bits := next(math.MaxUint64)
		for i, flag := range s.flags() {
			*flag = bits&(1<<i) != 0
		}
		n.Suspects = append(n.Suspects, s)
	}
	if damaged || len(rest) > 0 {
		return Notes{}, errDamaged
	}
	return n, nil
}

// Message is what a guard needs to know of one message.
type Message struct {
	// Position is its place in the lane, as the lane's Progress counts.
	Position int64
	// ID is the same at each delivery. The parts of one message share it.
	ID uint64
}
