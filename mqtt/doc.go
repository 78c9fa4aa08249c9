// Package mqtt connects streams to an MQTT 5 or MQTT 3.1.1 broker.
//
// [Receive] reads from a persistent session, and acknowledges a message only once it has
// been processed, skipped or moved. A [Sender] publishes on a connection of its own: through
// [Send] in a pipeline, [Sender.SendMessage] one at a time, or [Sender.Endpoint] for moves.
// Package dlq/directory keeps dead letters.
//
// Packets are encoded with Eclipse Paho's packet libraries. The connection is this package's
// own, so that both versions of the protocol acknowledge, reconnect and stop in the same way.
package mqtt
