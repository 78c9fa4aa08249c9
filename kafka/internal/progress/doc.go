// Package progress tracks which records of a partition are finished, and turns that into commits and
// their metadata.
//
// Its one lock, Tracker.mu, is never held while another is taken.
package progress
