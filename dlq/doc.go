// Package dlq reads a dead-letter queue, says why its messages died, and sends them back. The
// queue is a Kafka topic, or a directory that package directory writes. This is the logic of the
// command "aloe dlq".
//
// [Open] and [OpenDirectory] return a [Queue], whose methods list, summarise, replay and dismiss the
// letters that a [Filter] selects. Each letter has a [State], which all operators share.
//
// It understands the headers of Aloe, Silverback, Spring Kafka, Kafka
// Connect, Kafka Streams, Watermill, SmallRye, Karafka, kafka-cronsumer and Benthos.
//
// Nothing here joins a consumer group, and only [Queue.Replay], [Queue.Dismiss], [Queue.Purge] and
// [Drain] write.
package dlq
