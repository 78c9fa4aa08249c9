// Package produce is the sender behind kafka.Sender: it writes records, decides who is to blame for
// a refusal, and replaces clients that cannot recover.
//
// The clients' locks on their buffers, and producer.turn, come before any mutex of this package. Only
// one of those is held at a time, except that a trialQueue's comes before that of a broker.Budget.
package produce
