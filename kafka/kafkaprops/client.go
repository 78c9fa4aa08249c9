package kafkaprops

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka"
)

// readClient reads the settings of producers and consumers.
func (f *file) readClient(config *kafka.Config) {
	config.ConnectTimeout, _ = f.takeMillis("socket.connection.setup.timeout.ms")
	config.SendTimeout, _ = f.takeMillis("delivery.timeout.ms", "message.timeout.ms")
	text := func(option kgo.Opt, s setting) {
		if s.value != "" {
			config.Options = append(config.Options, option)
		}
	}
	id, rack, instance := f.take("client.id"), f.take("client.rack"), f.take("group.instance.id")
	text(kgo.ClientID(id.value), id)
	text(kgo.Rack(rack.value), rack)
	text(kgo.InstanceID(instance.value), instance)
	for _, d := range durations {
		if value, set := f.takeMillis(d.names...); set {
			config.Options = append(config.Options, d.option(value))
		}
	}
	for _, c := range choices {
		s := f.take(c.names...)
		switch option, known := c.options[strings.ToLower(s.value)]; {
		case s.value == "":
		case !known:
			f.refuse(s.name, "can only be %s", strings.Join(slices.Sorted(maps.Keys(c.options)), " or ")+c.advice)
		case option != nil:
			config.Options = append(config.Options, option)
		}
	}
	for _, name := range []string{"key.serializer", "value.serializer", "key.deserializer", "value.deserializer"} {
		const builtIn = "org.apache.kafka.common.serialization."
		if s := f.take(name); s.value != "" && !hasPrefix(s.value, builtIn+"Byte", builtIn+"String") {
			f.refuse(name, "cannot be honoured; give a codec to kafka.Encode or kafka.Decode")
		}
	}
	f.skip(tuning...)
	f.skip("schema.registry.", "basic.auth.", "bearer.auth.") // these reach a schema registry, and never a broker
}

func (f *file) takeMillis(names ...string) (_ time.Duration, set bool) {
	s := f.take(names...)
	if s.value == "" {
		return 0, false
	}
	millis, err := strconv.ParseUint(s.value, 10, 32)
	switch {
	case err != nil:
		f.refuse(s.name, "is not a whole number of milliseconds")
	case millis == 0 && strings.HasSuffix(s.name, ".timeout.ms"):
		f.refuse(s.name, "must be more than 0, since Aloe has no wait without a limit")
	}
	return time.Duration(millis) * time.Millisecond, true
}

var durations = []struct {
	names  []string
	option func(time.Duration) kgo.Opt
}{
	{[]string{"session.timeout.ms"}, func(d time.Duration) kgo.Opt { return kgo.SessionTimeout(d) }},
	{[]string{"heartbeat.interval.ms"}, func(d time.Duration) kgo.Opt { return kgo.HeartbeatInterval(d) }},
	{[]string{"max.poll.interval.ms"}, func(d time.Duration) kgo.Opt { return kgo.RebalanceTimeout(d) }},
	{[]string{"linger.ms", "queue.buffering.max.ms"}, func(d time.Duration) kgo.Opt { return kgo.ProducerLinger(d) }},
}

// choices are the settings that take one of a few words. A nil option is what Aloe does anyway.
var choices = []struct {
	names   []string
	options map[string]kgo.Opt
	advice  string
}{
	{[]string{"compression.type", "compression.codec"}, map[string]kgo.Opt{
		"none":   kgo.ProducerBatchCompression(kgo.NoCompression()),
		"gzip":   kgo.ProducerBatchCompression(kgo.GzipCompression()),
		"snappy": kgo.ProducerBatchCompression(kgo.SnappyCompression()),
		"lz4":    kgo.ProducerBatchCompression(kgo.Lz4Compression()),
		"zstd":   kgo.ProducerBatchCompression(kgo.ZstdCompression()),
	}, ""},
	{[]string{"isolation.level"}, map[string]kgo.Opt{"read_committed": nil, "read_uncommitted": kgo.FetchIsolationLevel(kgo.ReadUncommitted())}, ""},
	{[]string{"group.protocol"}, map[string]kgo.Opt{"classic": nil, "consumer": kgo.ServerSideBalancer()}, ""},
	{[]string{"acks", "request.required.acks"}, map[string]kgo.Opt{"all": nil, "-1": nil}, "; a send counts once every in-sync replica has it"},
	{[]string{"enable.idempotence"}, map[string]kgo.Opt{"true": nil}, "; it keeps retried sends in order"},
	{[]string{"auto.offset.reset"}, map[string]kgo.Opt{"earliest": nil, "smallest": nil, "beginning": nil}, "; set Subscription.Start"},
	{[]string{"allow.auto.create.topics"}, map[string]kgo.Opt{"false": nil}, "; create the topics first"},
	{[]string{"partitioner"}, map[string]kgo.Opt{"murmur2_random": nil}, "; put kgo.RecordPartitioner in Config.Options"},
}

// tuning has the beginnings of the names that change neither what is read or written nor who
// can see it. Aloe sizes its own buffers, retries by itself and commits what is finished.
var tuning = []string{
	"api.version.", "auto.commit.", "batch.", "broker.address.", "broker.version.", "buffer.memory", "check.crcs",
	"client.dns.lookup", "compression.", "connections.max.idle.ms", "debug", "default.api.timeout.ms", "enable.auto.",
	"enable.metrics.push", "enable.partition.eof", "fetch.", "log.", "log_level", "max.block.ms", "max.in.flight",
	"max.partition.fetch.bytes", "max.poll.records", "max.request.size", "message.max.bytes", "message.send.max.retries",
	"metadata.", "metrics.", "queue.buffering.", "queued.", "receive.", "reconnect.backoff.", "request.timeout.ms",
	"retries", "retry.backoff.", "send.buffer.bytes", "socket.", "statistics.interval.ms", "topic.metadata.",
}

// adviceOn says what to do in place of a setting that nothing reads.
func adviceOn(name string) string {
	switch {
	case name == "group.id":
		return "set Subscription.Group"
	case name == "partition.assignment.strategy":
		return "put kgo.Balancers in Config.Options"
	case hasPrefix(name, "partitioner."):
		return "put kgo.RecordPartitioner in Config.Options"
	case hasPrefix(name, "transaction"):
		return "for transactions, set Subscription.ExactlyOnce"
	case hasPrefix(name, "config.providers"):
		return "write the values into the file, or set them in the Config"
	case hasPrefix(name, "sasl.oauthbearer.", "sasl.login."):
		return "set SASL.TokenSource"
	case hasPrefix(name, "ssl."):
		return "check its spelling, or set TLS.Base"
	}
	return "check its spelling, or remove it"
}
