package letter

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
)

// outcomes has the value of each letter, or its error.
func outcomes(r io.Reader) (all []string) {
	for l, err := range Read(r) {
		if err != nil {
			l.Value = fmt.Append(nil, err)
		}
		all = append(all, string(l.Value))
	}
	return all
}

func TestReadingGoesOnAfterABadIndentedLetter(t *testing.T) {
	assert.Equal(t, []string{
		"a", `line 7: invalid character '"' after object key:value pair`, "line 9: unexpected end of JSON input at byte 1; each line must be one whole JSON object", "c",
	}, outcomes(strings.NewReader(`{
  "version": 1,
  "value": "a"
}
{
  "version": 1
  "value": "b"
}
{
{"version":1,"value":"c"}`)))
}

func TestALetterThatAnErrorCutsShortIsNotBlamed(t *testing.T) {
	for _, start := range []string{`{"version":1,`, "{\n", "{\n  \"version\""} {
		assert.Equal(t, []string{"unplugged"}, outcomes(io.MultiReader(strings.NewReader(start), iotest.ErrReader(errors.New("unplugged")))))
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestAnEndlessLineIsRefusedWithinTheLimit(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	assert.Equal(t, []string{"line 2: it is longer than 128 MiB"}, outcomes(io.MultiReader(strings.NewReader("\n"), endless{})))
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(MaxLineBytes+MaxLineBytes/8))
}

func TestALongLetterIsReadWhole(t *testing.T) {
	value := strings.Repeat("0123456789", 10_000)
	assert.Equal(t, []string{value, value}, outcomes(strings.NewReader(
		`{"version":1,"value":"`+value+"\"}\n{\n\"version\":1,\n\"value\":\""+value+"\"\n}")))
}
