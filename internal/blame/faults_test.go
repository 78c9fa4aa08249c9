//go:build integration

package blame

import "github.com/stretchr/testify/require"

// fault is a row of the table.
type fault struct {
	name string
	// onKafka and onMQTT are patterns for the text by which an error names the fault.
	onKafka, onMQTT string
	// login is how the stream's clients prove who they are.
	login login
	// play takes a stream through the fault, and leaves it running.
	play func(*cell)
}

// lacking is the cause of a fault that a protocol cannot have. MQTT has no topics to create or
// delete, and no token source. MQTT 3.1.1 is not in the table, since its brokers confirm a
// message that they deny.
const lacking = ""

const (
	kafkaUnknown  = "UNKNOWN_TOPIC"
	kafkaDenied   = "TOPIC_AUTHORIZATION_FAILED|may not write"
	kafkaLogin    = "SASL_AUTHENTICATION_FAILED"
	kafkaTimedOut = "timed out"
	mqttDenied    = "(?i)not authorized"
	mqttTimedOut  = "connection refused"
	keyMismatch   = "private key does not match public key"
)

var faults = []fault{
	{"output topic mistyped", kafkaUnknown, mqttDenied, byCertificate, fromTheStart(mistypeOutput)},
	{"output topic missing", kafkaUnknown, lacking, byCertificate, fromTheStart(deleteOutput)},
	{"no right to write", kafkaDenied, mqttDenied, byCertificate, fromTheStart(denyOutput)},

	{"output broker down", kafkaTimedOut, mqttTimedOut, throughProxy, midStream(stopOutput)},
	{"right to write revoked", kafkaDenied, mqttDenied, byCertificate, midStream(denyOutput)},
	{"output topic deleted", kafkaUnknown, lacking, byCertificate, midStream(deleteOutput)},
	{"output topic made again twice", kafkaUnknown, lacking, byCertificate, recreateOutputTwice},
	{"token source fails", errNoToken.Error(), lacking, byToken, midStream(failTokens)},
	{"password rotated", kafkaLogin, mqttDenied, byPassword, midStream(rotateOutputPassword)},
	{"every password rotated while idle", kafkaLogin, mqttDenied, byPassword, whileIdle(rotateEveryPassword)},
	// Mosquitto itself drops what is published for a session whose last password is no longer valid.
	{"every password rotated", kafkaLogin, lacking, byPassword, midStream(rotateEveryPassword)},
	{"certificate and key disagree", keyMismatch, keyMismatch, byCertificate, midStream(renewHalfway)},
	{"schema registry down", registryDown, registryDown, byCertificate, midStream(stopRegistry)},

	{"dead-letter broker down", kafkaTimedOut, mqttTimedOut, throughProxy, onDeadLetters(stopDeadLetters)},
	{"dead-letter right revoked", kafkaDenied, mqttDenied, byCertificate, onDeadLetters(denyDeadLetters)},
}

func mistypeOutput(c *cell, broken bool)        { c.mistyped = broken }
func deleteOutput(c *cell, broken bool)         { c.output.(*kafkaTopic).setDeleted(broken) }
func denyOutput(c *cell, broken bool)           { c.output.setDenied(broken) }
func stopOutput(c *cell, broken bool)           { c.output.setDown(broken) }
func failTokens(c *cell, broken bool)           { c.output.(*kafkaTopic).noTokens.Store(broken) }
func rotateOutputPassword(c *cell, broken bool) { c.output.setRotated(broken) }
func stopRegistry(c *cell, broken bool)         { c.registry.down.Store(broken) }
func stopDeadLetters(c *cell, broken bool)      { c.deadLetters.setDown(broken) }
func denyDeadLetters(c *cell, broken bool)      { c.deadLetters.setDenied(broken) }

func rotateEveryPassword(c *cell, broken bool) {
	for _, topic := range []topic{c.input, c.output, c.deadLetters} {
		topic.setRotated(broken)
	}
}

// renewHalfway replaces the client's certificate first, and its key only when the fault ends.
func renewHalfway(c *cell, broken bool) {
	if broken {
		c.output.identity().renewCertificate()
		c.output.disconnect()
	} else {
		c.output.identity().renewKey()
	}
}

// recreateOutputTwice replaces the topic while the sender is idle, so that the sender never
// finds it missing, and comes back with the ID of a topic that has gone. The sender may mend
// that by itself, so the evidence comes from franz-go.
func recreateOutputTwice(c *cell) {
	c.warmUp()
	output := c.output.(*kafkaTopic)
	for range 2 {
		output.setDeleted(true)
		output.setDeleted(false)
		earlier := output.refused.Load()
		c.feed()
		c.awaitAcks()
		require.Greater(c.t, output.refused.Load(), earlier, "the sender never ran into the change")
	}
}
