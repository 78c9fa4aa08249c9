package schema

import (
	"errors"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/schema/internal/client"
)

// These errors match delegate.ErrBadData. So do those of package codec, which a decoding also returns:
// ErrMalformed for a wrong frame or a corrupt body, ErrInvalid for JSON that its schema does not
// allow, and ErrTombstone for a payload that is nil.
var (
	// ErrUnknownID marks a payload whose schema the registry has said that it does not have.
	ErrUnknownID = client.ErrUnknownID
	// ErrOtherType marks a payload whose schema cannot be resolved into the Go type, such as an
	// event of a type that the program does not know.
	ErrOtherType = delegate.BadData(errors.New("the payload is of another type"))
)
