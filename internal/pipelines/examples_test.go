package pipelines

import (
	"testing"
	"time"
)

func sized(name string, n int, wait time.Duration) *stage {
	return &stage{operator: named(name), n: n, wait: wait}
}

func plain(name string) *stage { return sized(name, 0, 0) }

func (st *stage) with(f faults) *stage {
	st.faults = f
	return st
}

func (st *stage) into(branches ...[]*stage) *stage {
	st.branches = branches
	return st
}

// These plans have shown faults. Most are too rare for a short random run to draw.
func TestChosenPipelinesKeepTheGuarantees(t *testing.T) {
	slow := faults{latency: 300 * ms}
	heldAfter := func(branch *stage) *plan {
		return &plan{
			inputs: []input{{key: 0}, {key: 1}, {key: 3}, {key: 5}, {key: 1}, {key: 3}, {key: 5}},
			stages: []*stage{
				sized("ConcurrentByKey", 1, 0), plain("Route").into(nil, []*stage{branch}),
				plain("Consume").with(faults{downFor: 8 * time.Second}), plain("Hold"),
			},
		}
	}
	for name, p := range map[string]*plan{
		"steps after a batch stay in the pool": {
			inputs: []input{{key: 0}, {key: 1}},
			stages: []*stage{sized("ConcurrentByKey", 1, 0), sized("ConsumeBatches", 5, 10*ms).with(slow)},
		},
		"steps after a send stay in the pool": {
			inputs: []input{{key: 0}, {key: 1}},
			stages: []*stage{sized("ConcurrentByKey", 1, 0), plain("Send"), plain("Consume").with(slow)},
		},
		"a probe stays in the pool": {
			inputs: []input{{key: 0}, {key: 1}, {key: 1}, {key: 1}},
			stages: []*stage{
				sized("ConcurrentByKey", 1, 0),
				plain("Consume").with(faults{latency: 2 * time.Second, poison: only(0)}), plain("Hold"),
			},
		},
		"a branch with Sequential leaves a worker for the probe":  heldAfter(plain("Sequential")),
		"a branch with Concurrent leaves a worker for the probe":  heldAfter(sized("Concurrent", 1, 0)),
		"a branch with Deduplicate leaves a worker for the probe": heldAfter(sized("Deduplicate", 1, 10*ms)),
		"Deduplicate keeps the order through a rebalance": {
			inputs:   []input{{lane: 1, key: 0}, {key: 1, arrival: 10 * ms}, {key: 0, arrival: 10 * ms}},
			stages:   []*stage{sized("Deduplicate", 5, time.Second), plain("Consume")},
			timeline: []disruption{{kind: rebalance, lane: 1, at: 100 * ms, length: 2 * time.Second}},
		},
		"a held batch of two lanes outlives a rebalance": {
			inputs:   []input{{lane: 0}, {lane: 1}},
			stages:   []*stage{plain("Sequential"), sized("Batch", 2, 10*ms).with(faults{downFor: time.Second}), plain("Hold")},
			timeline: []disruption{{kind: rebalance, at: 100 * ms}},
		},
		"a revoked member of a batch does not pass an earlier element": {
			inputs:   []input{{lane: 0}, {lane: 0, arrival: 50 * ms}, {lane: 1, arrival: 50 * ms}},
			stages:   []*stage{plain("Sequential"), sized("Batch", 2, 10*ms), sized("ConsumeBatches", 5, time.Second)},
			timeline: []disruption{{kind: rebalance, at: 100 * ms, length: 2 * time.Second}},
		},
		"a revocation during a stop lets nothing pass an element of two lanes": {
			inputs: []input{{lane: 0, key: 2}, {lane: 1, key: 0, arrival: ms}, {lane: 2, key: 0, arrival: 2 * ms}, {lane: 1, key: 1, arrival: 3 * ms}},
			stages: []*stage{sized("Deduplicate", 5, 10*ms), sized("Deduplicate", 5, 10*ms), plain("Consume").with(slow)},
			timeline: []disruption{
				{kind: restart, at: 100 * ms, patience: lastGrace}, {kind: rebalance, lane: 2, at: 200 * ms, length: time.Second},
			},
		},
		"only a nacked child is passed": {
			inputs: []input{{}, {}},
			stages: []*stage{sized("Batch", 2, 10*ms), plain("Consume").with(faults{flaky: map[int]int{0: 1}}), plain("OnErrorDelegate")},
		},
		"keys keep their order after a Route with Sequential": {
			inputs: []input{{key: 0}, {key: 1}, {key: 1}},
			stages: []*stage{plain("Route").into([]*stage{plain("Sequential")}, nil), sized("ConsumeBatches", 2, time.Second)},
		},
		"a rebalance during a pause leaves nothing pending": {
			inputs: []input{{arrival: 50 * ms}},
			stages: []*stage{plain("Consume")},
			timeline: []disruption{
				{kind: pause, at: 10 * ms, length: time.Second}, {kind: rebalance, at: 100 * ms}, {kind: restart, at: 200 * ms},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			p.sources = make([][]*stage, 1)
			if broken, text := try(t, p.numbered()); broken != "" {
				t.Error(text)
			}
		})
	}
}
