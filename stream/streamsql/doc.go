// Package streamsql gives each message its effect on a PostgreSQL database exactly once. It works
// through database/sql, with a driver that the program imports.
//
// A step of this package runs its handler in a transaction that also records the message in an
// [Inbox]. When a recorded message is delivered again, the handler is not called, and the element
// goes on to the later steps with the result that the handler gave the first time.
//
// A handler must make all of its changes through the transaction that it is given, and must not
// end it. It can be called several times for one message, of which at most one call is committed.
//
// # Which message is which
//
// A message is known by its consumer group, by the position and the time at which it was first
// read, and by its key and value. That holds through retry topics and replays of dead letters. The
// children of FlatMap are known by their order. For a message without a position, as on MQTT, and
// to recognize what a producer has sent twice, use [Identify].
//
// # Failures
//
// A lost connection, a database that is down or overloaded, and a deadlock that persists all match
// delegate.ErrUnavailable. A missing table or right matches stream.ErrConfig, unless the step has
// worked in this Run. A value that its column cannot hold matches delegate.ErrBadData. A mark that
// the handler puts on its error is kept.
package streamsql
