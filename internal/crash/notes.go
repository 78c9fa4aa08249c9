package crash

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/aloestream/aloe/internal/engine"
)

const (
	notesVersion = 1
	// maxSuspects bounds the size of the notes. The oldest suspect makes room.
	maxSuspects = 16
	// maxDead is how many of the owners that were counted as dead the notes name.
	maxDead = 4
)

// Notes is broker.CrashNotes, which explains the fields.
type Notes struct {
	Owner       uint32
	Deaths      int
	Until       int64
	Control     time.Duration
	Convictions int
	Suspects    []Suspect

	// route is where the last convicted message has killed, or where a decisive suspect is running.
	route engine.RouteID
	// dead names the owners that were last counted as dead, the latest first. A free place is 0.
	dead [maxDead]uint32
}

// Suspect is broker.Suspect, which explains the fields.
type Suspect struct {
	ID        uint64
	Position  int64
	Deaths    int
	Running   bool
	Decisive  bool
	Convicted bool

	// diedWith says which of the notes' dead owners had it in hand alone.
	diedWith [maxDead]bool
}

// flags returns the suspect's flags in the order of their stored bits.
func (s *Suspect) flags() []*bool {
	flags := []*bool{&s.Running, &s.Decisive, &s.Convicted}
	for i := range s.diedWith {
		flags = append(flags, &s.diedWith[i])
	}
	return flags
}

// Crowded reports whether the notes name so many suspects that they could soon lose one.
func (n Notes) Crowded() bool { return len(n.Suspects) > maxSuspects/2 }

// IsZero reports whether the notes say nothing.
func (n Notes) IsZero() bool { return n.equal(Notes{}) }

func (n Notes) equal(other Notes) bool {
	return n.Owner == other.Owner && n.Deaths == other.Deaths && n.Until == other.Until && n.Control == other.Control &&
		n.Convictions == other.Convictions && n.route == other.route && n.dead == other.dead && slices.Equal(n.Suspects, other.Suspects)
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
	n = n.clone()
	if n.Owner != 0 && n.Owner != process {
		n.countDeath()
	}
	if i := slices.Index(n.dead[:], process); i >= 0 && process != 0 {
		n.takeDeathBack(i)
	}
	if n.Owner = 0; n.Convictions == 0 {
		n.route = 0
	}
	for i := range n.Suspects {
		n.Suspects[i].Running, n.Suspects[i].Decisive = false, false
	}
	n.remove(func(s Suspect) bool { return s.Deaths == 0 })
	return n
}

// countDeath counts the Owner as dead, and charges that to the suspect that it was running.
func (n *Notes) countDeath() {
	copy(n.dead[1:], n.dead[:])
	n.dead[0] = n.Owner
	n.Deaths++
	for i := range n.Suspects {
		s := &n.Suspects[i]
		copy(s.diedWith[1:], s.diedWith[:])
		if s.diedWith[0] = s.Running; !s.Running {
			continue
		}
		s.Deaths++
		if s.Convicted = s.Decisive; s.Convicted {
			n.Convictions++
		}
	}
}

// takeDeathBack undoes countDeath for the owner at the given place among the dead.
func (n *Notes) takeDeathBack(place int) {
	n.dead[place] = 0
	for i := range n.Suspects {
		s := &n.Suspects[i]
		if !s.diedWith[place] {
			continue
		}
		if s.Convicted {
			n.Convictions = max(n.Convictions-1, 0)
		}
		s.Deaths, s.Convicted, s.diedWith[place] = max(s.Deaths-1, 0), false, false
	}
	if n.Deaths--; n.Deaths <= 0 {
		n.forgetDeaths()
	}
}

func (n *Notes) forgetDeaths() {
	n.Deaths, n.Until, n.Control, n.dead = 0, 0, 0, [maxDead]uint32{}
	for i := range n.Suspects {
		clear(n.Suspects[i].diedWith[:])
	}
}

// Encode returns the stored form of the notes, which docs/formats.md defines. Notes that say nothing
// take no bytes.
func (n Notes) Encode() []byte {
	if n.IsZero() {
		return nil
	}
	b := binary.BigEndian.AppendUint32([]byte{notesVersion}, n.Owner)
	numbers := []uint64{uint64(n.Deaths), uint64(n.Until), uint64(n.Control.Milliseconds()), uint64(n.route)<<32 | uint64(n.Convictions)}
	for _, owner := range n.dead {
		numbers = append(numbers, uint64(owner))
	}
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
	blame := next(math.MaxUint64)
	n.route, n.Convictions = engine.RouteID(blame>>32), int(min(uint32(blame), math.MaxInt32-1))
	for i := range n.dead {
		n.dead[i] = uint32(next(math.MaxUint32))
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
	// Redeliveries is the count of a queue broker, whose messages have no position.
	Redeliveries int
}
