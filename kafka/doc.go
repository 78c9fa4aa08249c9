// Package kafka connects Aloe streams to Apache Kafka, on franz-go.
//
// [Receive] reads as a member of a consumer group, with one lane for each partition, and
// commits only what has been acked. [ReceiveShared] reads as a member of a share group, which
// works as a queue. A [Sender] writes with idempotence and acks=all: [Send]
// makes it a step of a stream, and [Sender.Endpoint] a place for dead letters. [Decode] and
// [Encode] turn records into typed values and back.
package kafka

import "github.com/twmb/franz-go/pkg/kgo"

// Record is a Kafka record. A step may keep a received record and reassign its fields, but
// must not write to the bytes of its key, value or headers. A record whose bytes have changed is
// never moved: the stream ends with an error, and the record stays uncommitted.
type Record = kgo.Record

// Header is a header of a [Record].
type Header = kgo.RecordHeader
