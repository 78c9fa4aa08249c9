package letter

import "github.com/aloestream/aloe/delegate"

// dialect is the headers that one system writes on a dead letter. Where a fact has several
// headers, the first in its list that is present and well-formed counts.
type dialect struct {
	name string
	// sources are the sets of headers that give a position, the earliest hop first.
	sources                          []sourceHeaders
	group, reason, message, attempts []string
	// trace has a Java stack trace, and cause the message of the error's own cause.
	trace, cause []string
	// others say nothing that a Letter has a field for, but go on replay all the same.
	others []string

	// uncounted is what must be added to the header of attempts: 1 if it counts only the retries,
	// and -1 if it numbers the next attempt.
	uncounted int64
	// wrappers are the starts of messages that only say that the handler failed.
	wrappers []string

	// keepsTime: the letter has the timestamp of the source record.
	keepsTime bool
	// binary: numbers are big-endian, not decimal.
	binary bool
	// appends: each hop adds its source after the earlier ones.
	appends bool
	// prepends: each hop writes all its headers before the earlier ones.
	prepends bool
	// generic: applications use these names too, so they count only if no other dialect is there.
	generic bool
}

type sourceHeaders struct{ topic, partition, offset, system string }

func prefixed(prefix string) sourceHeaders {
	return sourceHeaders{topic: prefix + "topic", partition: prefix + "partition", offset: prefix + "offset"}
}

func names(prefix string, suffixes ...string) []string {
	all := make([]string, len(suffixes))
	for i, suffix := range suffixes {
		all[i] = prefix + suffix
	}
	return all
}

// The headers that hold a part of the original message.
const (
	karafkaKey        = "original_key"
	karafkaPartition  = "original_partition"
	smallRyeData      = "deserialization-failure-data"
	smallRyeIsKey     = "deserialization-failure-key"
	smallRyeKeyData   = "deserialization-failure-key-data"
	smallRyeValueData = "deserialization-failure-value-data"
)

// aloe is Silverback's dialect too. Its x-moved-to is not listed, since only its place among the
// other headers tells it from an application's.
var aloe = &dialect{
	name: "aloe",
	sources: []sourceHeaders{
		{delegate.HeaderOriginTopic, delegate.HeaderOriginPartition, delegate.HeaderOriginOffset, delegate.HeaderOriginSystem},
		{delegate.HeaderSourceTopic, delegate.HeaderSourcePartition, delegate.HeaderSourceOffset, delegate.HeaderSourceSystem},
	},
	group:    []string{delegate.HeaderSourceGroup},
	reason:   []string{delegate.HeaderFailureReason},
	message:  []string{delegate.HeaderErrorMessage},
	attempts: []string{delegate.HeaderFailedAttempts},
	others:   []string{delegate.HeaderSourceTimestamp, delegate.HeaderOriginTimestamp, delegate.HeaderDueAt},
}

var dialects = []*dialect{
	aloe,
	{
		name: "spring", binary: true, appends: true,
		sources: []sourceHeaders{prefixed("kafka_original-"), prefixed("kafka_dlt-original-")},
		group:   []string{"kafka_dlt-original-consumer-group"},
		reason: names("kafka_", "dlt-exception-cause-fqcn", "exception-cause-fqcn", "dlt-exception-fqcn", "exception-fqcn",
			"dlt-key-exception-fqcn", "key-exception-fqcn"),
		message:  names("kafka_", "dlt-exception-message", "exception-message", "dlt-key-exception-message", "key-exception-message"),
		attempts: []string{"retry_topic-attempts"}, uncounted: -1,
		wrappers: []string{"Listener method '", "Listener failed"},
		trace:    names("kafka_", "dlt-exception-stacktrace", "exception-stacktrace", "dlt-key-exception-stacktrace", "key-exception-stacktrace"),
		others: append(names("kafka_", "dlt-original-timestamp", "original-timestamp", "dlt-original-timestamp-type",
			"original-timestamp-type"),
			"retry_topic-original-timestamp", "retry_topic-backoff-timestamp",
			"springDeserializerExceptionKey", "springDeserializerExceptionValue"),
	},
	{
		name: "connect", keepsTime: true,
		sources: []sourceHeaders{prefixed("__connect.errors.")},
		reason:  names("__connect.errors.", "exception.class.name", "stage"),
		message: []string{"__connect.errors.exception.message"},
		trace:   []string{"__connect.errors.exception.stacktrace"},
		others:  names("__connect.errors.", "connector.name", "task.id", "class.name"),
	},
	{
		name: "streams", keepsTime: true,
		sources: []sourceHeaders{prefixed("__streams.errors.")},
		reason:  []string{"__streams.errors.exception"},
		message: []string{"__streams.errors.message"},
		trace:   []string{"__streams.errors.stacktrace"},
	},
	{
		name:     "watermill",
		sources:  []sourceHeaders{{topic: "topic_poisoned"}},
		reason:   []string{"handler_poisoned"},
		message:  []string{"reason_poisoned"},
		attempts: []string{"_watermill_requeuer_retries"}, uncounted: 1,
		others: []string{"subscriber_poisoned", "_watermill_delayed_until", "_watermill_delayed_for"},
	},
	{
		name: "smallrye", prepends: true,
		sources: []sourceHeaders{prefixed("delayed-retry-"), prefixed("dead-letter-"), {topic: "deserialization-failure-topic"}},
		reason: []string{
			"dead-letter-cause-class-name", "dead-letter-exception-class-name", "delayed-retry-cause-class-name",
			"delayed-retry-exception-class-name", "deserialization-failure-deserializer",
		},
		message: []string{
			"dead-letter-reason", "dead-letter-cause", "delayed-retry-reason", "delayed-retry-cause",
			"deserialization-failure-reason", "deserialization-failure-cause",
		},
		attempts: []string{"delayed-retry-count"}, uncounted: 1,
		cause:    []string{"dead-letter-cause", "delayed-retry-cause", "deserialization-failure-cause"},
		wrappers: []string{"SRMSG00103: "},
		others: []string{
			"delayed-retry-original-timestamp", "delayed-retry-first-processing-timestamp",
			smallRyeData, smallRyeIsKey, smallRyeKeyData, smallRyeValueData,
		},
	},
	{
		name: "karafka", generic: true,
		sources:  []sourceHeaders{prefixed("original-"), prefixed("original_"), prefixed("source_")},
		group:    []string{"source_consumer_group", "original_consumer_group"},
		attempts: []string{"source_attempts", "original_attempts"},
		others:   []string{"source_trace_id", karafkaKey},
	},
	{
		name: "cronsumer", generic: true,
		message:  []string{delegate.HeaderErrorMessage},
		attempts: []string{"x-retry-count", "x-retry-attempt-count"},
		others:   []string{"x-produce-time"},
	},
	{name: "benthos", message: []string{"fallback_error"}},
}

func dialectNamed(name string) *dialect {
	for _, d := range dialects {
		if d.name == name {
			return d
		}
	}
	return nil
}

// dialectOf finds a dialect by one of its headers. A header that two share belongs to the first.
var dialectOf = func() map[string]*dialect {
	index := map[string]*dialect{}
	add := func(d *dialect, keys ...string) {
		for _, key := range keys {
			if key != "" && index[key] == nil {
				index[key] = d
			}
		}
	}
	for _, d := range dialects {
		for _, s := range d.sources {
			add(d, s.topic, s.partition, s.offset, s.system)
		}
		for _, keys := range [][]string{d.group, d.reason, d.message, d.attempts, d.trace, d.cause, d.others} {
			add(d, keys...)
		}
	}
	return index
}()
