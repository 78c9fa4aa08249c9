// Package session speaks MQTT 5 and MQTT 3.1.1 for package mqtt. It has the packets, the
// connection, a sender's queue of unconfirmed messages, and the table of whose fault each error is.
//
// Locks are taken in this order: that of a sender's queue, or of the inbox in package mqtt, and
// then that of the connection. No promise is resolved under any of them.
package session
