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
	// ErrOtherType marks a payload whose type has a name, which is not that of a declared type. It is
	// safe to skip. A payload that could be of a wanted type, and does not fit it, never has this error.
	ErrOtherType = delegate.BadData(errors.New("the payload is of another type"))
)
