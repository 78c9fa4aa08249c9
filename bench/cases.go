package main

import "time"

const (
	thousand = 1000
	million  = 1000 * thousand

	// usualCount is that of most relays, which so share one input.
	usualCount = 1200 * thousand

	againstFranzGo    = "Throughput against a bare franz-go loop"
	againstPlainRelay = "Throughput against Aloe's plain relay"
)

var (
	usual      = work{shape: shape{size: 200, partitions: 8}}
	transacted = work{shape: usual.shape, exactlyOnce: true}
	aloePlain  = aloe(aloeRelay.plain)
)

// catalog returns every case, in the order of the page. The counts make most runs last about a second on
// two cores, so that the runs of a pair meet the machine in the same state.
func catalog() []benchCase {
	return []benchCase{
		jsonCase(), relayCase(), exactlyOnceCase(),
		windowsCase("windows", "Windowed count of 10,000 keys", 10*thousand, 65*time.Second, func(c comparison) comparison { return c.atLeast(2).leading() }),
		latencyCase(), telemetryCase(), avroCase(),
		besideFranzGo("1-partition", "Relay of 1 partition", shape{size: 200, partitions: 1}, usualCount, 30*time.Second, 0.9),
		besideFranzGo("200-partitions", "Relay of 200 partitions", shape{size: 200, partitions: 200}, usualCount, 55*time.Second, 0.9),
		shareCase(),
		windowsCase("windows-1M-keys", "Windowed count of a million keys", million, 105*time.Second, func(c comparison) comparison { return c.atLeast(1.5) }),
		loadCase(), dlqCase(),
		tenfold("relay-10x", "Relay", apache, 25*time.Second, func(name string, times int) contender { return usual.by(name, times*usualCount/2, aloePlain) }),
		besideFranzGo("20B", "Relay of 20-byte records", shape{size: 20, partitions: 8}, 2*million, 22*time.Second, 0),
		largeCase(), operatorsCase(), slowKafkaCase(),
		rabbitCase("classic", 30*thousand, 1000), rabbitCase("quorum", 30*thousand, 600), sqsCase(), mqttCase(),
		stepsCase(), rxCase(), slowCase(),
		tenfold("steps-10x", "Four steps", inProcess, 8*time.Second, func(name string, times int) contender {
			return fourSteps(name, times*4*million, through(acked, threeSteps))
		}),
	}
}

func poisonEvery(n uint64) work { return work{shape: usual.shape, poisonEvery: n} }

func relayCase() benchCase {
	return benchCase{
		name: "relay", title: "Relay of 8 partitions, clean and with failures", broker: apache, time: 130 * time.Second,
		contenders: []contender{
			poisonEvery(1).by("aloe-all-poison", usualCount/2, aloe(aloeRelay.poisonous)),
			usual.by("franz-go", usualCount, franzGo),
			usual.by("aloe", usualCount, aloePlain),
			poisonEvery(100).by("aloe-1%-delegated", usualCount, aloe(aloeRelay.delegating)),
			poisonEvery(100).by("aloe-1%-poison", usualCount, aloe(aloeRelay.poisonous)),
			usual.byJVM(spring, usualCount),
			usual.by("watermill", 30*thousand, watermillRouter),
		},
		comparisons: []comparison{
			ratio("Relay", againstFranzGo, rate, "aloe", "franz-go").atLeast(0.9).leading(),
			ratio("Relay", "Messages per CPU-second against Spring Kafka", perCPU, "aloe", "spring").atLeast(2).leading(),
			ratio("Relay", "Throughput against Watermill", rate, "aloe", "watermill").atLeast(25).leading(),
			ratio("Every record dead-lettered", againstFranzGo+" with no failures", rate, "aloe-all-poison", "franz-go").atLeast(0.5).leading(),
			figure("Every record dead-lettered", "Allocations for each letter", allocs, "aloe-all-poison").atMost(1),
			ratio("1% of the records dead-lettered", againstPlainRelay, rate, "aloe-1%-poison", "aloe").atLeast(0.9),
			ratio("1% of the records delegated", againstPlainRelay, rate, "aloe-1%-delegated", "aloe").atLeast(0.9),
		},
	}
}

func exactlyOnceCase() benchCase {
	const n = 2 * million // enough for some twenty transactions, so that the last one does not decide
	const work = "Relay, exactly once"
	return benchCase{
		name: "exactly-once", title: work, broker: apache, time: 95 * time.Second,
		contenders: []contender{
			transacted.byJVM(kafkaStreams, n), // first, so that its warm-up is that of the broker's transactions too
			transacted.by("aloe", n, aloePlain),
			transacted.by("franz-go", n, franzGoTransactions),
		},
		comparisons: []comparison{
			ratio(work, "Throughput against Kafka Streams", rate, "aloe", "kafka-streams").atLeast(1.3).leading(),
			ratio(work, "CPU for each message against Kafka Streams", cpu, "aloe", "kafka-streams").atMost(2.0 / 3),
			ratio(work, againstFranzGo+" in transactions", rate, "aloe", "franz-go").atLeast(0.8),
		},
	}
}

func latencyCase() benchCase {
	const n, work = 2000, "1,000 records a second"
	return benchCase{
		name: "latency", title: "End to end at " + work, broker: apache, time: 33 * time.Second, live: true,
		contenders: []contender{
			usual.liveBy("franz-go", n, franzGo), usual.liveBy("aloe", n, aloePlain), transacted.liveBy("aloe-exactly-once", 3*n/2, aloePlain),
		},
		comparisons: []comparison{
			excess(work, "p99 latency above that of a bare franz-go loop", p99, "aloe", "franz-go").atMost(float64(2 * time.Millisecond)).leading(),
			figure(work+", exactly once", "p99 latency of committed records", p99, "aloe-exactly-once").atMost(float64(150 * time.Millisecond)),
		},
	}
}

func besideFranzGo(name, title string, s shape, n int, length time.Duration, target float64) benchCase {
	w := work{shape: s}
	return benchCase{
		name: name, title: title, broker: apache, time: length,
		contenders:  []contender{w.by("franz-go", n, franzGo), w.by("aloe", n, aloePlain)},
		comparisons: []comparison{ratio(title, againstFranzGo, rate, "aloe", "franz-go").atLeast(target)},
	}
}

func largeCase() benchCase {
	const n, size, chunks = 2500, 100 * thousand, 10
	whole := shape{size: size, partitions: 8}
	c := besideFranzGo("100KB", "Relay of 100 KB records", whole, n, 25*time.Second, 0)
	c.contenders = append(c.contenders,
		work{shape: whole, parts: chunks}.by("aloe-send-chunks", n, aloe(aloeRelay.chunking)),
		work{shape: shape{size: size, partitions: 8, chunks: chunks}}.by("aloe-join-chunks", n, aloe(aloeRelay.joining)))
	c.comparisons = append(c.comparisons,
		ratio("100 KB records sent as chunks", againstPlainRelay, rate, "aloe-send-chunks", "aloe"),
		ratio("100 KB records joined from chunks", againstPlainRelay, rate, "aloe-join-chunks", "aloe"))
	return c
}

func operatorsCase() benchCase {
	const n = usualCount / 2
	with := func(operator, contender string) comparison {
		return ratio("Relay with `"+operator+"`", againstPlainRelay, rate, contender, "aloe")
	}
	return benchCase{
		name: "operators", title: "Relay with one more operator", broker: apache, time: 35 * time.Second,
		contenders: []contender{
			usual.by("aloe-batch", n, aloe(aloeRelay.batching)),
			usual.by("aloe-consume-batches", n, aloe(aloeRelay.consumingBatches)),
			usual.by("aloe", n, aloePlain),
			work{shape: usual.shape, parts: 2}.by("aloe-flatmap", n, aloe(aloeRelay.halving)),
			usual.by("aloe-deduplicate", n, aloe(aloeRelay.deduplicating)),
		},
		comparisons: []comparison{
			with("Batch", "aloe-batch"), with("ConsumeBatches", "aloe-consume-batches"), with("FlatMap", "aloe-flatmap"), with("Deduplicate", "aloe-deduplicate"),
		},
	}
}

func slowKafkaCase() benchCase {
	const n, title = usualCount / 6, "Relay with a 5 ms handler, in order by key"
	slow := work{shape: usual.shape, delay: slowDelay}
	return benchCase{
		name: "slow-relay", title: title, broker: apache, time: 15 * time.Second,
		contenders:  []contender{slow.by("aloe", n, aloe(aloeRelay.byKey)), slow.by("watermill", 1200, watermillRouter)},
		comparisons: []comparison{ratio(title, "Throughput against Watermill", rate, "aloe", "watermill")},
	}
}

func slowCase() benchCase {
	const n, title = 200 * thousand, "A 5 ms handler on 1,000 workers, in order by key"
	return benchCase{
		name: "slow", title: title, broker: inProcess, time: 10 * time.Second,
		contenders:  []contender{scheduling("no-stream", n, noStream), scheduling("aloe", n, aloeByKey)},
		comparisons: []comparison{ratio(title, "Throughput against the same workers with no stream", rate, "aloe", "no-stream").atLeast(0.95)},
	}
}

func stepsCase() benchCase {
	const plain, withAcks = "Four steps with nothing to ack", "Four steps with acks"
	return benchCase{
		name: "steps", title: "Four steps: map, filter, map, sink", broker: inProcess, time: 35 * time.Second,
		contenders: []contender{
			fourSteps("ro", 4*million, roSteps),
			fourSteps("aloe", 20*million, through(unacked, threeSteps)),
			fourSteps("aloe-with-acks", 15*million, through(acked, threeSteps)),
			fourSteps("rxgo", 2500*thousand, rxgoSteps),
			fourSteps("rill", million, rillSteps),
		},
		comparisons: []comparison{
			figure(withAcks, "Time for each element", elapsed, "aloe-with-acks").atMost(25).leading(),
			ratio(withAcks, "Throughput against RxGo, which has none", rate, "aloe-with-acks", "rxgo").atLeast(10),
			ratio(withAcks, "Throughput against samber/ro, which has none", rate, "aloe-with-acks", "ro").atLeast(4),
			figure(withAcks, "Allocations for each element, with the source's one in 512", allocs, "aloe-with-acks").atMost(0.003),
			ratio(plain, "Throughput against RxGo", rate, "aloe", "rxgo").atLeast(10),
			ratio(plain, "Throughput against samber/ro", rate, "aloe", "ro").atLeast(4),
			figure(plain, "Allocations for each element", allocs, "aloe").atMost(0.001),
		},
	}
}

func rxCase() benchCase {
	const n, few, againstRxGo = 2 * million, 100 * thousand, "Throughput against RxGo by itself"
	return benchCase{
		name: "rx", title: "Four steps through the RxGo adapter", broker: inProcess, time: 35 * time.Second,
		contenders: []contender{
			fourSteps("aloe-from-observable", n, through(rxSource, threeSteps)),
			fourSteps("rxgo", n, rxgoSteps),
			fourSteps("aloe-to-observable", n, rxOutside),
			fourSteps("rxgo-cancellable", n, rxgoCancellable),
			fourSteps("rxgo-for-each", few, rxForEach),
			fourSteps("aloe-rx-flatmap", few, through(acked, rxInside)),
		},
		comparisons: []comparison{
			ratio("`rx.FlatMap`", "CPU for each element against the same Observables run by hand", cpu, "aloe-rx-flatmap", "rxgo-for-each").atMost(1.3),
			ratio("`rx.Observable`", againstRxGo, rate, "aloe-to-observable", "rxgo").atLeast(0.8),
			ratio("`rx.Observable`", againstRxGo+", which can be cancelled too", rate, "aloe-to-observable", "rxgo-cancellable").atLeast(0.8),
			ratio("`rx.FromObservable`", againstRxGo, rate, "aloe-from-observable", "rxgo"),
		},
	}
}

func mqttCase() benchCase {
	const n, work = 60 * thousand, "MQTT backlog at QoS 1"
	return benchCase{
		name: "mqtt", title: work, broker: mosquitto, time: 35 * time.Second,
		contenders: []contender{
			draining("paho", n, pahoSubscriber(nil)),
			draining("aloe", n, aloeSubscriber),
			draining("paho-window-1000", n, pahoSubscriber(new(uint16(1000)))),
		},
		comparisons: []comparison{
			ratio(work, "Throughput against paho.golang", rate, "aloe", "paho").atLeast(2),
			ratio(work, "Throughput against paho.golang with Aloe's window", rate, "aloe", "paho-window-1000").atLeast(1),
		},
	}
}

// tenfold compares a work with ten times as much of it. The targets allow for the noise of one round.
func tenfold(name, work string, v venue, length time.Duration, of func(name string, times int) contender) benchCase {
	work += " at ten times the size"
	return benchCase{
		name: name, title: work, broker: v, time: length, fewestRounds: 1,
		contenders: []contender{of("aloe", 1), of("aloe-10x", 10)},
		comparisons: []comparison{
			ratio(work, "CPU for each message against the smaller run", cpu, "aloe-10x", "aloe").atMost(1.15),
			ratio(work, "Peak memory against the smaller run", memory, "aloe-10x", "aloe").atMost(1.5),
		},
	}
}

func dlqCase() benchCase {
	const tool = "`aloe dlq summary`"
	const small, replayed = tool + " of a million letters", tool + " of 10 million letters, 90% replayed"
	c := tenfold("dlq", tool, apache, 80*time.Second, func(name string, times int) contender { return summarizing(name, times*million) })
	c.title = tool + " of 1 and of 10 million letters"
	c.contenders = append(c.contenders, summarizingReplayed("aloe-10x-replayed", 10*million))
	c.comparisons = append(c.comparisons,
		figure(small, "Time", duration, "aloe").atMost(float64(5*time.Second)),
		figure(small, "Peak memory", memory, "aloe").atMost(200),
		ratio(replayed, "Time against that with none replayed", duration, "aloe-10x-replayed", "aloe-10x").atMost(1.3),
		figure(replayed, "Peak memory", memory, "aloe-10x-replayed").atMost(100))
	return c
}
