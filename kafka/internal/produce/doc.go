// Package produce is the sender behind kafka.Sender: it writes records, decides who is to blame for
// a refusal, and replaces clients that cannot recover.
//
// Locks are taken in this order: topic.turn, producer.turn. Each mutex (of topic, roundTrip and
// chunkVerdict) is never held while another lock is taken.
package produce
