package engine

import "sync/atomic"

// Promise is broker.Promise. It has four words, which is the most that the compiler keeps in registers.
type Promise[R any] struct {
	to     resolver[R]
	series *Series
	slot   *answer[R] // tells the sends of one resolver apart, if it has several at once
	serial uint64     // tells the uses of one resolver or slot apart
}

type resolver[R any] func(slot *answer[R], serial uint64, result R, err error)

// Resolve gives the broker's answer. An error breaks the promise's series. It does not block.
func (p Promise[R]) Resolve(result R, err error) {
	if err != nil {
		p.series.Break()
	}
	p.to(p.slot, p.serial, result, err)
}

// Series returns the series that the send belongs to, or nil if it has none.
func (p Promise[R]) Series() *Series { return p.series }

// In returns the same promise as a member of the series.
func (p Promise[R]) In(series *Series) Promise[R] {
	p.series = series
	return p
}

// NewPromise returns a promise that calls f with every answer.
func NewPromise[R any](f func(R, error)) Promise[R] {
	return Promise[R]{to: func(_ *answer[R], _ uint64, result R, err error) { f(result, err) }}
}

// Answers gives promises for one send after another, and calls F with the first answer to each.
type Answers[R any] struct {
	F        func(R, error)
	serial   atomic.Uint64
	resolver resolver[R] // resolve, bound once
}

// Promise returns that of the next send. The one before must have been answered.
func (a *Answers[R]) Promise(series *Series) Promise[R] {
	if a.resolver == nil {
		a.resolver = a.resolve
	}
	return Promise[R]{to: a.resolver, series: series, serial: a.serial.Load()}
}

func (a *Answers[R]) resolve(_ *answer[R], serial uint64, result R, err error) {
	if a.serial.CompareAndSwap(serial, serial+1) {
		a.F(result, err)
	}
}

// Series is broker.Series.
type Series struct{ broken atomic.Bool }

// Break notes that a send of the series has failed.
func (s *Series) Break() {
	if s != nil {
		s.broken.Store(true)
	}
}

// Broken reports whether a send of the series has failed.
func (s *Series) Broken() bool { return s != nil && s.broken.Load() }
