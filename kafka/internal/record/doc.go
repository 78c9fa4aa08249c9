// Package record measures, copies and marks Kafka records, for the consuming and the producing side
// alike.
//
// It has no locks.
package record
