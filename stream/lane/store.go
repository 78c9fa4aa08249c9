package lane

import (
	"context"

	"github.com/aloestream/aloe/alo"
)

// Keeper is an operator that has its source store its state, together with each lane's position. A stream
// with a Keeper is refused at the start unless its source has a [Storage], or is finite.
type Keeper interface {
	Listener
	// Store is called once, before any event.
	Store() Store
}

// Store describes the state of one [Keeper].
type Store struct {
	// Name is unique in its stream, and stays the same from one release of a program to the next.
	Name string
	// Layout has the settings that the stored state depends on, in words for people. A source refuses
	// to start if it has state under this name with another layout.
	Layout string
}

// Drained is the event, for a [Keeper] only, which says that the source has delivered all of its input, and
// that every element of the lanes has finished. The elements that the Keeper generates now are waited for.
type Drained struct{ Lanes []Lane }

func (Drained) event() {}

// Storage is where a source keeps the stores of one partition. It is safe for concurrent use.
type Storage interface {
	// Changelog returns the changelog of a store, for the lane that is being opened. Whatever has been
	// written to an earlier one and not saved is dropped.
	Changelog(store string) Changelog

	// Continues reports whether more input is expected after [Drained], in a later run.
	Continues() bool

	// Adopt returns the origin of an element that an operator has generated in the lane, so that the next
	// checkpoint covers its outputs. That origin passes its calls on to the given one. Adopt returns
	// false if stop, which closes when the lane takes no more elements, has closed first.
	Adopt(stop <-chan struct{}, origin Origin) (Origin, bool)
}

// Origin is told how an element ends. It is the same type as broker.Origin.
type Origin = interface {
	Settled(alo.Outcome, error)
	Message() (alo.Message, bool)
}

// Changelog is the stored state of one lane in one store: a value for each key.
type Changelog interface {
	// Load is for [Opened]. It calls apply with the saved changes, oldest first, and may leave out those
	// that later ones replace. A nil value deletes its key. apply must copy the bytes that it keeps.
	// Each call reads from the beginning.
	Load(ctx context.Context, apply func(key, value []byte) error) error

	// Write is for [Prepare], and adds a change to that checkpoint. It copies the bytes. A key must begin
	// with a letter, and a nil value deletes it.
	Write(key, value []byte)

	// MaxBytes is the most that a key and its value may take together.
	MaxBytes() int
}
