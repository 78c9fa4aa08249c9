// Package chunk splits a large value into records and joins them again, in Silverback's wire format.
//
// Its one lock is joiner.mu, which comes before progress.Tracker.mu and the locks of the stream's
// timers and clocks. No step runs while it is held.
package chunk
