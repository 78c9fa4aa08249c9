// Package state keeps a value for each key of a stream, and for each key and window of time.
//
// State belongs to a partition, so records with the same key must be in the same one. On Kafka it needs
// ExactlyOnce: it is written to a compacted topic in the stream's transactions, and loaded when a partition
// is assigned. With a streamtest.Source or stream.FromSeq it stays in memory. Any other source is refused.
//
// A fold is a step. It is given the zero value for a new key, and may change what it is given: if it fails,
// the state is as it was before. The folds of one key never overlap. Values are stored as JSON, and a type
// that would not come back from that as it was is refused at the start.
package state
