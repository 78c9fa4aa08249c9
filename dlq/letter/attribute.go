package letter

import (
	"cmp"
	"slices"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

// The functions of this file work out which system wrote each header of a record, and which
// wrote last. owners has the dialect of each header, or nil for one of the application's.

// claimBlock returns the index of the x-moved-to header that a move of Aloe's wrote, or -1. If
// there is one, it leaves to Aloe only the headers of that move.
func claimBlock(all []alo.Header, owners []*dialect) (marker int) {
	marker = -1
	for i, h := range delegate.FailureHeaders(all) {
		if h.Key == delegate.HeaderMovedTo {
			marker = i
			break
		}
	}
	if marker < 0 {
		return marker
	}
	for i, d := range owners {
		if d == aloe {
			owners[i] = nil
		}
	}
	for i := range delegate.FailureHeaders(all) {
		owners[i] = aloe
	}
	return marker
}

// latestDialect returns the dialect of the newest failure, given that of each header.
func latestDialect(all []alo.Header, owners []*dialect) *dialect {
	var specific, generic, shared *dialect
	for i, d := range owners {
		switch {
		case d == nil:
		case all[i].Key == delegate.HeaderErrorMessage:
			shared = d
		case d.generic:
			if generic == nil || d.sources != nil {
				generic = d
			}
		case specific == nil && d.prepends:
			specific = d
			// Only a dialect that appends can be newer, and Aloe's own says so by its count.
			if !slices.ContainsFunc(all[i:], func(h alo.Header) bool { return h.Key == delegate.HeaderFailedAttempts }) {
				return d
			}
		default:
			specific = d
		}
	}
	return cmp.Or(specific, generic, shared)
}

// dialectSince returns the latest of the other dialects that may have been written after Aloe's
// marker, or nil.
func dialectSince(all []alo.Header, owners []*dialect, marker int) *dialect {
	var later []alo.Header
	var laterOwners []*dialect
	for i, d := range owners {
		if d != nil && d != aloe && (i > marker || d.prepends) {
			later, laterOwners = append(later, all[i]), append(laterOwners, d)
		}
	}
	return latestDialect(later, laterOwners)
}
