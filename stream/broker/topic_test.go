package broker

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADeclaredTopicLastsAsLongAsItsFunction(t *testing.T) {
	a, b := DeclareTopic("a", strconv.Atoi), DeclareTopic("b", strconv.Atoi)
	runtime.GC()
	for want, f := range map[string]func(string) (int, error){"a": a, "b": b, "": strconv.Atoi} {
		topic, ok := DeclaredTopic(f)
		assert.Equal(t, want, topic)
		assert.Equal(t, want != "", ok)
		n, err := f("7")
		require.NoError(t, err)
		assert.Equal(t, 7, n)
	}
	assert.Eventually(t, func() bool {
		runtime.GC()
		for range topics.Range {
			return false
		}
		return true
	}, time.Minute, time.Millisecond)
}
