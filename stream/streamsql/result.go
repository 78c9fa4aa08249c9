package streamsql

import (
	"encoding/json"
	"reflect"
)

// noResult is the result of a handler that has none.
type noResult struct{}

// decodeResult reads a stored result. text is empty if the message was recorded without one.
func decodeResult[U any](id, text string) (result U, err error) {
	// The cause is left out, because it may quote the result.
	if json.Unmarshal([]byte(text), &result) != nil {
		return result, configError("the result stored for message %s is missing, or does not fit %v; "+
			"keep the type able to read it, or correct the column result", id, reflect.TypeFor[U]())
	}
	return result, nil
}
