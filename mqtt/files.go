package mqtt

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/aloestream/aloe/stream/broker"
)

// sessionFiles is where a session's crash notes and the list of its filters are kept.
type sessionFiles struct {
	files               broker.Files // nil if there is no such place
	crashNotes, filters string
}

// seekFiles returns a context for the start-up checks, in which the first dead-letter directory
// becomes the place of the session's files, unless the subscription names one.
func (r *receiver) seekFiles(ctx context.Context) context.Context {
	session := sha256.Sum256(fmt.Appendf(nil, "%q%q", clusterOf(r.server), r.server.ClientID))
	r.sessionFiles = sessionFiles{r.subscription.CrashNotes, fmt.Sprintf("crash-notes-%x", session[:8]), fmt.Sprintf("filters-%x", session[:8])}
	return broker.SeekFiles(ctx, func(files broker.Files) {
		if r.sessionFiles.files == nil {
			r.sessionFiles.files = files
		}
	})
}
