// Package blame holds the tests, on a secured Apache Kafka and on Mosquitto, that no message is
// skipped or dead-lettered for a fault that is not its own, and that the rights which the manual
// lists for Kafka are enough. They need the integration build tag.
package blame
