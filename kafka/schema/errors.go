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
	// ErrOtherType marks a payload of a type that the program has not asked for. If the payload's type
	// has the Go type's name and still does not fit it, the error matches stream.ErrConfig instead.
	ErrOtherType = delegate.BadData(errors.New("the payload is of another type"))
)
