package engine

// Promise is broker.Promise.
type Promise[R any] struct {
	to     resolver[R]
	serial uint32 // tells the uses of one resolver apart
}

type resolver[R any] interface {
	resolve(serial uint32, result R, err error)
}

// Resolve gives the broker's answer. It does not block.
func (p Promise[R]) Resolve(result R, err error) { p.to.resolve(p.serial, result, err) }

// NewPromise returns a promise that calls f with every answer.
func NewPromise[R any](f func(R, error)) Promise[R] { return Promise[R]{to: resolveFunc[R](f)} }

type resolveFunc[R any] func(R, error)

func (f resolveFunc[R]) resolve(_ uint32, result R, err error) { f(result, err) }
