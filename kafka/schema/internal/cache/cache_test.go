package cache_test

import (
	"context"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka/schema/internal/cache"
)

func TestItIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	c := cache.Cache[int, int]{Limit: 10}
	for key := range 100 {
		_, err := c.Load(t.Context(), key, func() (int, error) { return key, nil })
		require.NoError(t, err)
		_, kept := c.Get(0)
		require.True(t, kept)
	}
	var keys []int
	for key := range 100 {
		if _, ok := c.Get(key); ok {
			keys = append(keys, key)
		}
	}
	assert.Equal(t, []int{0, 91, 92, 93, 94, 95, 96, 97, 98, 99}, keys)
}

func TestWaitersShareAResultAndAnErrorIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c cache.Cache[int, int]
		fetches := 0
		for _, result := range []error{io.EOF, nil, nil} {
			var callers sync.WaitGroup
			for range 10 {
				callers.Go(func() {
					_, err := c.Load(t.Context(), 1, func() (int, error) {
						fetches++
						time.Sleep(time.Second)
						return 7, result
					})
					assert.Equal(t, result, err)
				})
			}
			callers.Wait()
		}
		assert.Equal(t, 2, fetches)
	})
}

func TestACallerThatGivesUpFailsNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c cache.Cache[int, int]
		var callers sync.WaitGroup
		for _, patience := range []time.Duration{2 * time.Second, time.Second} { // the loader, and then a waiter
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				began := time.Now()
				_, err := c.Load(ctx, 1, func() (int, error) { <-ctx.Done(); return 0, ctx.Err() })
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.Equal(t, patience, time.Since(began))
			})
			synctest.Wait()
		}
		value, err := c.Load(t.Context(), 1, func() (int, error) { return 7, nil })
		require.NoError(t, err)
		assert.Equal(t, 7, value)
		callers.Wait()
	})
}
