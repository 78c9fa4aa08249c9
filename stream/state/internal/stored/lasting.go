package stored

import (
	"context"
	"hash/maphash"

	"github.com/aloestream/aloe/stream/lane"
)

// FindLasting returns a function that tells whether a record has the last value of its key. It keeps only hashes.
func FindLasting(ctx context.Context, changelog lane.Changelog) (lasts func(key, value []byte) bool, err error) {
	first, second, last := maphash.MakeSeed(), maphash.MakeSeed(), map[[2]uint64]uint64{}
	id := func(key []byte) [2]uint64 { return [2]uint64{maphash.Bytes(first, key), maphash.Bytes(second, key)} }
	err = changelog.Load(ctx, func(key, value []byte) error {
		if value == nil {
			delete(last, id(key))
		} else {
			last[id(key)] = maphash.Bytes(first, value)
		}
		return nil
	})
	return func(key, value []byte) bool {
		hash, ok := last[id(key)]
		return ok && value != nil && hash == maphash.Bytes(first, value)
	}, err
}
