// Package conformance runs stream/brokertest on the project's adapters, and tests messages that
// cross from one broker to another. Kafka and the test source are tested always, and MQTT on
// Mosquitto, HiveMQ, Artemis and RabbitMQ under the build tag integration.
package conformance
