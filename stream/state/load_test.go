package state

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/state/internal/stored"
)

// numberedKeys is a changelog with so many counts.
type numberedKeys struct {
	lane.Changelog
	n int
}

func (numberedKeys) MaxBytes() int { return 1 << 20 }

func (c numberedKeys) Load(_ context.Context, apply func(key, value []byte) error) (err error) {
	key, value := []byte(keyPrefix), []byte("1767225600000 1")
	for i := 0; i < c.n && err == nil; i++ {
		key = strconv.AppendInt(key[:len(keyPrefix)], int64(i), 10)
		err = apply(key, value)
	}
	return err
}

func BenchmarkLoad(b *testing.B) {
	const partitions = 8
	for _, keys := range []int{1e6, 1e7} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				coder, _ := stored.NewCoder[int]()
				s := &store[int]{settings: settings{maxBytes: 4 << 30}, coder: coder}
				s.newShape = func(p *partition[int]) shape { return newKeyTable(p, keyPrefix, 0) }
				var loads sync.WaitGroup
				for i := range partitions {
					loads.Go(func() {
						p, err := s.load(b.Context(), nil, numberedKeys{n: keys / partitions})
						assert.NoError(b, err)
						s.partitions.Store(i, p)
					})
				}
				loads.Wait()
			}
		})
	}
}
