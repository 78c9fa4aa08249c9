// Package chunk splits a large value into records and joins them again, in Silverback's wire format.
//
// Its one lock is joiner.mu. No step runs while it is held.
package chunk
