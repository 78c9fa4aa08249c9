package main

import "time"

const (
	thousand = 1000
	million  = 1000 * thousand
)

var (
	bothKafkas = []venue{apache, kfakeOwn}
	usual      = work{shape: shape{size: 200, partitions: 8}}
	transacted = work{shape: usual.shape, exactlyOnce: true}
	aloePlain  = aloe(aloeRelay.plain)
)

// catalog returns every case. The counts make each run last 1 to 3 s on two cores. The first
// contender of a case is the one that its table compares the others with.
func catalog() []benchCase {
	return []benchCase{
		relayCase(), latencyCase(), exactlyOnceCase(), exactlyOnceLatencyCase(), shareCase(),
		besideFranzGo("20B", "Relay of 20-byte records", shape{size: 20, partitions: 8}, 2500*thousand, aloePlain),
		largeCase(),
		besideFranzGo("1-partition", "Relay of 1 partition", shape{size: 200, partitions: 1}, 1200*thousand, aloePlain),
		besideFranzGo("200-partitions", "Relay of 200 partitions", shape{size: 200, partitions: 200}, million, aloePlain),
		jsonRelayCase(), jsonJobCase(), avroCase(),
		operatorsCase(), slowKafkaCase(), stepsCase(), rxCase(),
		slowCase("even", evenKeys, 300*thousand, ratioAtLeast("5 ms handler, even keys: throughput against no stream", rate, "aloe", "no-stream", 0.95)),
		slowCase("skewed", skewedKeys, 200*thousand),
		mqttCase(),
		rabbitCase("classic", 30*thousand, 1500), rabbitCase("quorum", 15*thousand, 400),
		sqsCase(),
		tenfold("steps", "Four steps", inProcess, 15*million, func(name string, n int) contender { return fourSteps(name, n, through(acked, threeSteps)) }),
		tenfold("relay", "Relay", apache, million, func(name string, n int) contender { return usual.by(name, n, aloePlain) }),
		dlqCase(),
		windowsCase("windows", "Windowed count of 10,000 keys", 10*thousand, 3*million, windowSize,
			ratioAtLeast("Windowed count of 10,000 keys: throughput against Kafka Streams", rate, "aloe", "kafka-streams", 2)),
		windowsCase("windows-1M-keys", "Windowed count of a million keys", million, 3*million, windowSize,
			ratioAtLeast("Windowed count of a million keys: throughput against Kafka Streams", rate, "aloe", "kafka-streams", 1.5)),
		windowsCase("windows-hopping", "Count of 10,000 keys, each record in three windows", 10*thousand, million, windowSize/3),
		loadCase(),
	}
}

func poisonEvery(n uint64) work { return work{shape: usual.shape, poisonEvery: n} }

func relayCase() benchCase {
	const n = 1300 * thousand
	return benchCase{
		name: "relay", title: "Relay of 200-byte records from 8 partitions", brokers: bothKafkas,
		contenders: []contender{
			usual.by("franz-go", n, franzGo),
			usual.by("franz-go-unpooled", n, franzGoUnpooled),
			usual.by("aloe", n, aloePlain),
			poisonEvery(100).by("aloe-1%-poison", n, aloe(aloeRelay.poisonous)),
			poisonEvery(1).by("aloe-all-poison", n/3, aloe(aloeRelay.poisonous)),
			usual.byJVM(spring, n),
			usual.by("watermill", 20*thousand, watermillRouter),
		},
		targets: []target{
			ratioAtLeast("Relay: throughput against the bare loop", rate, "aloe", "franz-go", 0.9),
			ratioAtLeast("Relay: throughput against the bare loop that does not recycle records", rate, "aloe", "franz-go-unpooled", 0.9),
			ratioAtLeast("Relay: throughput against Watermill", rate, "aloe", "watermill", 25),
			ratioAtLeast("Relay: messages per CPU-second against Spring Kafka", perCPU, "aloe", "spring", 2),
			ratioAtLeast("1% poison: throughput against the clean relay", rate, "aloe-1%-poison", "aloe", 0.9),
			ratioAtLeast("All poison: throughput against the clean bare loop", rate, "aloe-all-poison", "franz-go", 0.4),
		},
	}
}

func latencyCase() benchCase {
	const n = 2000
	return benchCase{
		name: "latency", title: "End to end at 1,000 msg/s", brokers: bothKafkas, live: true,
		contenders: []contender{usual.liveBy("franz-go", n, franzGo), usual.liveBy("aloe", n, aloePlain)},
		targets:    []target{excessAtMost("1,000 msg/s: p99 latency above the bare loop's", p99, "aloe", "franz-go", float64(2*time.Millisecond))},
	}
}

func exactlyOnceCase() benchCase {
	const n = 3 * million // enough for some thirty transactions, so that the last one does not decide
	return benchCase{
		name: "exactly-once", title: "Relay in transactions of 100 ms", brokers: []venue{apache},
		contenders: []contender{
			transacted.by("franz-go", n, franzGoTransactions),
			transacted.by("aloe", n, aloePlain),
			transacted.byJVM(kafkaStreams, n),
		},
		targets: []target{
			ratioAtLeast("Exactly once: throughput against the bare transactional loop", rate, "aloe", "franz-go", 0.8),
			ratioAtLeast("Exactly once: throughput against Kafka Streams", rate, "aloe", "kafka-streams", 1.3),
			ratioAtMost("Exactly once: CPU per message against Kafka Streams", cpu, "aloe", "kafka-streams", 2.0/3),
		},
	}
}

func exactlyOnceLatencyCase() benchCase {
	const n = 10 * thousand // a hundred transactions
	return benchCase{
		name: "exactly-once-latency", title: "End to end at 1,000 msg/s, in transactions", brokers: []venue{apache}, live: true,
		contenders: []contender{transacted.liveBy("franz-go", n, franzGoTransactions), transacted.liveBy("aloe", n, aloePlain)},
		targets:    []target{atMost("Exactly once at 1,000 msg/s: p99 latency of committed records", p99, "aloe", float64(150*time.Millisecond))},
	}
}

func besideFranzGo(name, title string, s shape, n int, r relay) benchCase {
	w := work{shape: s}
	return benchCase{name: name, title: title, brokers: bothKafkas, contenders: []contender{w.by("franz-go", n, franzGo), w.by("aloe", n, r)}}
}

func operatorsCase() benchCase {
	const n = million
	return benchCase{
		name: "operators", title: "Relay with one more operator, or with telemetry", brokers: bothKafkas,
		contenders: []contender{
			usual.by("aloe", n, aloePlain),
			usual.by("aloe-batch", n, aloe(aloeRelay.batching)),
			usual.by("aloe-consume-batches", n, aloe(aloeRelay.consumingBatches)),
			work{shape: usual.shape, parts: 2}.by("aloe-flatmap", n/2, aloe(aloeRelay.halving)),
			usual.by("aloe-deduplicate", n/2, aloe(aloeRelay.deduplicating)),
			poisonEvery(100).by("aloe-1%-delegated", n/2, aloe(aloeRelay.delegating)),
			usual.by("aloe-metrics", n, aloeWithMetrics),
			usual.by("aloe-tracing", n/5, aloeWithTracing),
		},
		targets: []target{ratioAtLeast("Metrics on: throughput against the plain relay", rate, "aloe-metrics", "aloe", 0.9)},
	}
}

func largeCase() benchCase {
	const n, size, chunks = 4 * thousand, 100 * thousand, 10
	whole := shape{size: size, partitions: 8}
	c := besideFranzGo("100KB", "Relay of 100 KB records, whole and in chunks", whole, n, aloePlain)
	c.contenders = append(c.contenders,
		work{shape: whole, parts: chunks}.by("aloe-send-chunks", n, aloe(aloeRelay.chunking)),
		work{shape: shape{size: size, partitions: 8, chunks: chunks}}.by("aloe-join-chunks", n, aloe(aloeRelay.joining)))
	return c
}

func slowKafkaCase() benchCase {
	const n = 300 * thousand
	slow := work{shape: usual.shape, delay: slowDelay}
	return benchCase{
		name: "slow-relay", title: "Relay with a 5 ms handler, in order by key", brokers: bothKafkas,
		contenders: []contender{
			keying(evenKeys).by("no-stream", n, noStream),
			slow.by("aloe", n, aloe(aloeRelay.byKey)),
			slow.by("watermill", 1600, watermillRouter),
		},
	}
}

func slowCase(name string, keys keying, n int, targets ...target) benchCase {
	return benchCase{
		name: "slow-" + name, title: "5 ms handler on 1,000 workers, " + name + " keys", brokers: []venue{inProcess},
		contenders: []contender{keys.by("no-stream", n, noStream), keys.by("aloe", n, aloeByKey)}, targets: targets,
	}
}

func stepsCase() benchCase {
	return benchCase{
		name: "steps", title: "Four steps: map, filter, map, sink", brokers: []venue{inProcess},
		contenders: []contender{
			fourSteps("rxgo", 6*million, rxgoSteps),
			fourSteps("aloe", 50*million, through(unacked, threeSteps)),
			fourSteps("aloe-with-acks", 16*million, through(acked, threeSteps)),
			fourSteps("ro", 12*million, roSteps),
			fourSteps("rill", 3*million, rillSteps),
		},
		targets: []target{
			ratioToBestAtLeast("Four steps: throughput against RxGo's best round", rate, "aloe", "rxgo", 10),
			ratioAtLeast("Four steps: throughput against samber/ro", rate, "aloe", "ro", 4),
			atMost("Four steps: allocations per element", allocs, "aloe", 0.001),
			ratioToBestAtLeast("Four steps with acks: throughput against the best round of RxGo, which has none", rate, "aloe-with-acks", "rxgo", 10),
			ratioAtLeast("Four steps with acks: throughput against samber/ro, which has none", rate, "aloe-with-acks", "ro", 4),
			atMost("Four steps with acks: allocations per element, with the source's one in 512", allocs, "aloe-with-acks", 0.003),
		},
	}
}

func rxCase() benchCase {
	return benchCase{
		name: "rx", title: "Four steps through the RxGo adapter", brokers: []venue{inProcess},
		contenders: []contender{
			fourSteps("rxgo", 6*million, rxgoSteps),
			fourSteps("aloe-from-observable", 6*million, through(rxSource, threeSteps)),
			fourSteps("aloe-to-observable", 1500*thousand, rxOutside),
			fourSteps("aloe-rx-flatmap", 150*thousand, through(acked, rxInside)),
		},
	}
}

func mqttCase() benchCase {
	const n = 200 * thousand
	return benchCase{
		name: "mqtt", title: "MQTT 5 backlog at QoS 1", brokers: []venue{mosquitto},
		contenders: []contender{
			draining("paho", n/2, pahoSubscriber(nil)),
			draining("paho-window-1000", n, pahoSubscriber(new(uint16(1000)))),
			draining("aloe", n, aloeSubscriber),
		},
		targets: []target{
			ratioAtLeast("MQTT: throughput against paho.golang", rate, "aloe", "paho", 1),
			ratioAtLeast("MQTT: the same, as an aim", rate, "aloe", "paho", 2),
			ratioAtLeast("MQTT: throughput against paho.golang with Aloe's window", rate, "aloe", "paho-window-1000", 1),
		},
	}
}

// tenfold compares a work with ten times as much of it. The bounds allow for the noise of one round.
func tenfold(name, title string, v venue, n int, of func(name string, n int) contender) benchCase {
	return benchCase{
		name: name + "-10x", title: title + " at ten times the size", brokers: []venue{v}, long: true,
		contenders: []contender{of("aloe", n), of("aloe-10x", 10*n)},
		targets: []target{
			ratioAtMost(title+" at ten times the size: CPU per message", cpu, "aloe-10x", "aloe", 1.15),
			ratioAtMost(title+" at ten times the size: peak memory", memory, "aloe-10x", "aloe", 1.5),
		},
	}
}

func dlqCase() benchCase {
	c := tenfold("dlq", "`aloe dlq summary`", apache, million, summarizing)
	c.name, c.title = "dlq", "`aloe dlq summary` of 1 and of 10 million letters"
	c.targets = append([]target{
		atMost("`aloe dlq summary` of a million letters: time", duration, "aloe", float64(5*time.Second)),
		atMost("`aloe dlq summary` of a million letters: peak memory", memory, "aloe", 200),
		ratioAtMost("`aloe dlq summary` of 10 million letters, most of them replayed: time", duration, "aloe-10x-replayed", "aloe-10x", 1.3),
		atMost("`aloe dlq summary` of 10 million letters, most of them replayed: peak memory", memory, "aloe-10x-replayed", 100),
	}, c.targets...)
	c.contenders = append(c.contenders, summarizingReplayed("aloe-10x-replayed", 10*million))
	return c
}
