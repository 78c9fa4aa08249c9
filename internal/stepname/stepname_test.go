package stepname

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

type ledger struct{ strings.Builder }

func (l *ledger) book(s string) { l.WriteString(s) }

func show[T any](v T) { fmt.Print(v) }

func nested[T any]() (f func(T), line int) {
	_, _, line, _ = runtime.Caller(0)
	return func() func(T) { return func(v T) { fmt.Print(v) } }(), line + 1
}

func TestNames(t *testing.T) {
	assert.Equal(t, "Map(strings.Fields)", Of("Map", strings.Fields))
	assert.Equal(t, "Map(stepname.(*ledger).book)", Of("Map", new(ledger).book))
	assert.Equal(t, "Map(stepname.show)", Of("Map", show[map[string]*ledger]))
	assert.Equal(t, "Map", Of("Map", (func())(nil)))
	f, line := nested[int]()
	assert.Equal(t, fmt.Sprintf("Map(stepname_test.go:%d)", line), Of("Map", f))
}
