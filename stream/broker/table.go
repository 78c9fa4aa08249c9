package broker

import "github.com/aloestream/aloe/internal/engine"

// Table is a view of a topic that the steps of a stream look values up in. See Needs in package stream.
// It has these methods, and is safe for concurrent use:
//
//	// Serve keeps the table current until ctx ends, and then returns nil, or until it fails. It calls
//	// loaded once lookups can begin. Several calls may be under way at once.
//	Serve(ctx context.Context, logger *slog.Logger, loaded func()) error
//	Status() observe.TableStatus
type Table = engine.Table
