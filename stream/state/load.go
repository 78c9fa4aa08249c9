package state

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"

	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/state/internal/stored"
)

var errMalformed = errors.New("the record is not one of this operator's")

// load returns the partition of a lane, with all that its changelog has.
//
// A changelog that has not been compacted can pass through states that are far larger than its last. So a load
// counts apart from the partitions that are running. If it runs out of room, it finds out which records
// last, and then loads those alone.
func (s *store[A]) load(ctx context.Context, l lane.Lane, changelog lane.Changelog) (*partition[A], error) {
	p, err := s.loadSome(ctx, l, changelog, &s.loading, func(_, _ []byte) bool { return true })
	if err == nil {
		s.used.Add(p.bytes)
		s.loading.Add(-p.bytes)
		p.account = &s.used
	}
	if !errors.Is(err, ErrFull) {
		return p, err
	}
	lasts, err := stored.FindLasting(ctx, changelog)
	if err != nil {
		return nil, err
	}
	return s.loadSome(ctx, l, changelog, &s.used, lasts)
}

func (s *store[A]) loadSome(ctx context.Context, l lane.Lane, changelog lane.Changelog, account *atomic.Int64,
	wanted func(key, value []byte) bool) (*partition[A], error) {
	p := s.newPartition(l, account)
	p.changelog, p.maxRecord = changelog, changelog.MaxBytes()
	err := changelog.Load(ctx, func(key, value []byte) error {
		if !wanted(key, value) {
			return nil
		}
		table := p.shape
		if bytes.HasPrefix(key, []byte(letterPrefix)) {
			table = p.letters.known
		}
		if err := table.load(key, value); err != nil {
			return configError(s.name, "it has a stored value that this program cannot read: %v; "+
				"if its type has changed, use another name for the store", err)
		}
		if account == &s.loading {
			return s.checkRoom(account.Load())
		}
		return s.checkRoom(0)
	})
	if err != nil {
		p.grow(-p.bytes)
	}
	return p, err
}
