package testenv

import "testing"

// NewArtemis starts Apache Artemis. It needs a JDK, and Maven the first time.
func NewArtemis(t testing.TB) *MQTTBroker {
	t.Helper()
	b := newMQTTBroker(t)
	b.startJava("Artemis", b.Addr, b.dir)
	return b
}
