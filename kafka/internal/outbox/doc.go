// Package outbox keeps what an exactly-once stream writes until it may go into a transaction.
//
// A record that is sent is only staged here, as an output of the inputs that it was made from. So no
// transaction ever waits for a step, or holds a part of an unfinished element's output. [Outbox.Collect]
// hands over the inputs that are finished, together with all of their outputs.
//
// Its two mutexes take no other lock.
package outbox
