package streamhttp

import (
	"errors"
	"slices"
	"time"

	"github.com/aloestream/aloe/stream/observe"
)

// refusedLogin returns a finding if a source or a sender of a copy has had its login refused for StallAfter.
func (l Limits) refusedLogin(c observe.Status) []finding {
	errs := slices.Clone(c.Problems)
	for _, t := range c.Troubles {
		errs = append(errs, t.Err)
	}
	if !c.Started {
		errs = append(errs, c.LastError)
	}
	for _, err := range errs {
		if login, ok := errors.AsType[*observe.LoginError](err); ok && time.Since(login.Since) >= l.StallAfter {
			return []finding{{Kind: "login", Age: seconds(time.Since(login.Since)), Error: text(login), health: stalled}}
		}
	}
	return nil
}
