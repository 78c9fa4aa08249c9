package streamotel

import (
	"hash/maphash"
	"strconv"
	"sync/atomic"

	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/aloestream/aloe/stream/observe"
)

// spanKey is all that a span's name and first attributes depend on.
type spanKey struct {
	kind                                       observe.OperationKind
	tombstone                                  bool
	partition                                  int32 // negative if there is none
	stream, step, system, server, topic, group string
}

// spanStart is the arguments that start the spans of one key. Nothing may write to its options.
type spanStart struct {
	spanKey
	name    string
	options []trace.SpanStartOption
}

// spanStarts remembers the latest spanStart in each of its slots. So it needs no lock, and stays
// the same size however many topics there are.
type spanStarts [1024]atomic.Pointer[spanStart]

var slotSeed = maphash.MakeSeed()

func (s *spanStarts) of(key *spanKey) *spanStart {
	// Only the fields that tell busy keys apart are hashed. A topic's partitions get neighbouring slots.
	hash := maphash.String(slotSeed, key.topic) + 3*maphash.String(slotSeed, key.stream) + 5*maphash.String(slotSeed, key.step)
	slot := &s[(hash+uint64(key.partition))%uint64(len(s))]
	start := slot.Load()
	if start == nil || start.spanKey != *key {
		start = newSpanStart(*key)
		slot.Store(start)
	}
	return start
}

func newSpanStart(key spanKey) *spanStart {
	l := labels{
		stream: key.stream, system: key.system, server: key.server, topic: key.topic, group: key.group,
		operation: operationName(key.kind), step: key.step,
	}
	if key.partition >= 0 {
		l.partition = strconv.Itoa(int(key.partition))
	}
	attributes := l.attributes()
	if key.tombstone && key.system == "kafka" {
		attributes = append(attributes, semconv.MessagingKafkaMessageTombstone(true))
	}
	kind := trace.SpanKindProducer
	if key.kind == observe.OperationProcess {
		kind = trace.SpanKindConsumer
	}
	name := l.operation
	if topic := boundedTopic(key.system, key.topic); topic != "" {
		name += " " + valid(topic)
	}
	return &spanStart{key, name, []trace.SpanStartOption{trace.WithSpanKind(kind), trace.WithAttributes(attributes...)}}
}
