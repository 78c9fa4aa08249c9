// Package wait has the ways of waiting that the Kafka adapter's packages share.
//
// It has no locks.
package wait
