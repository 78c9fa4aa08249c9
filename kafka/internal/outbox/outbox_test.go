package outbox_test

import (
	"cmp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/internal/seeded"
	"github.com/aloestream/aloe/kafka/internal/outbox"
)

type partition struct {
	lane            *outbox.Lane
	room            int
	kept            int
	rewound, closed bool
	allOrNone       bool
}

func (p *partition) Fit(offsets []int64) int { return min(len(offsets), p.room) }
func (p *partition) Rewind()                 { p.rewound = true }
func (p *partition) Keep(bytes int)          { p.kept += bytes }

type input struct {
	outbox.Input
	partition      *partition
	settled, acked bool
	released       int
	collected      bool
}

func (in *input) Release(_ int64, collected bool) {
	in.released, in.collected = in.released+1, collected
}

type output struct {
	inputs        []*input
	key           string
	void, written bool
}

func (out *output) sharesLaneWith(other *output) bool {
	return slices.ContainsFunc(out.inputs, func(a *input) bool {
		return slices.ContainsFunc(other.inputs, func(b *input) bool { return a.partition == b.partition })
	})
}

// model drives an outbox at random, and checks each collection against the rules.
type model struct {
	box        *outbox.Outbox
	partitions []*partition
	inputs     []*input
	outputs    []*output
}

func (m *model) pending() []*input {
	return slices.DeleteFunc(slices.Clone(m.inputs), func(in *input) bool { return in.settled })
}

func (m *model) admit(t *rapid.T) {
	in := &input{partition: rapid.SampledFrom(m.partitions).Draw(t, "partition")}
	in.partition.lane.Admit(&in.Input, int64(len(m.inputs)), in)
	m.inputs = append(m.inputs, in)
}

func (m *model) stage(t *rapid.T) {
	if len(m.pending()) == 0 {
		t.Skip()
	}
	out := &output{inputs: rapid.SliceOfN(rapid.SampledFrom(m.pending()), 1, 3).Draw(t, "inputs"), key: rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "key")}
	var inputs []*outbox.Input
	for _, in := range out.inputs {
		inputs = append(inputs, &in.Input)
	}
	r := kgo.Record{Value: []byte(strconv.Itoa(len(m.outputs)))}
	if out.key != "" {
		r.Key = []byte(out.key)
	}
	staged, err := m.box.Stage(nil, inputs, outbox.Traits{Large: rapid.IntRange(0, 9).Draw(t, "size") == 9}, []kgo.Record{r})
	require.NoError(t, err)
	if out.void = rapid.IntRange(0, 9).Draw(t, "void") == 9; out.void {
		staged[0].Void()
	}
	m.outputs = append(m.outputs, out)
}

func (m *model) settle(t *rapid.T) {
	if len(m.pending()) == 0 {
		t.Skip()
	}
	in := rapid.SampledFrom(m.pending()).Draw(t, "input")
	in.settled, in.acked = true, !in.partition.closed
	in.Settle(in.acked)
}

func (m *model) close(t *rapid.T) {
	if rapid.IntRange(0, 9).Draw(t, "rarely") < 9 {
		t.Skip()
	}
	m.reopen(rapid.IntRange(0, len(m.partitions)-1).Draw(t, "partition"))
}

func (m *model) reopen(i int) {
	old := m.partitions[i]
	old.lane.Close()
	old.closed = true
	m.partitions[i] = m.open(old.allOrNone)
}

func (m *model) open(allOrNone bool) *partition {
	p := &partition{allOrNone: allOrNone}
	p.lane = m.box.Open(p, allOrNone)
	return p
}

func (m *model) collect(t *rapid.T, takeLarge bool) {
	before := map[*input]bool{}
	for _, in := range m.inputs {
		before[in] = in.collected
	}
	for _, r := range m.box.Collect(takeLarge).Outputs {
		n, _ := strconv.Atoi(string(r.Record.Value))
		out := m.outputs[n]
		require.False(t, out.written || out.void || r.Large && !takeLarge)
		for _, earlier := range m.outputs[:n] {
			dropped := !slices.ContainsFunc(earlier.inputs, func(in *input) bool { return !in.partition.closed })
			require.False(t, out.key != "" && earlier.key == out.key && earlier.sharesLaneWith(out) && !earlier.written && !earlier.void && !dropped, "overtaken")
		}
		out.written = true
	}
	for _, out := range m.outputs {
		for _, in := range out.inputs {
			require.True(t, out.void || out.written == in.collected, "an output goes with each of its inputs")
		}
	}
	for _, p := range m.partitions {
		taken := 0
		for _, in := range m.inputs {
			if in.partition == p && in.collected && !before[in] {
				require.True(t, in.acked)
				taken++
			}
		}
		require.LessOrEqual(t, taken, p.room)
		require.False(t, p.allOrNone && taken > 0 && !p.lane.Empty())
	}
}

func TestAnInputIsCollectedWithAllOfItsOutputsAndInOrder(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		m := &model{box: outbox.New(func() {})}
		m.partitions = []*partition{m.open(false), m.open(false), m.open(true)}
		t.Repeat(map[string]func(*rapid.T){
			"admit": m.admit, "admit more": m.admit, "stage": m.stage, "stage more": m.stage, "settle": m.settle, "close": m.close,
			"collect": func(t *rapid.T) {
				for _, p := range m.partitions {
					p.room = rapid.IntRange(0, 8).Draw(t, "room")
				}
				m.collect(t, rapid.Bool().Draw(t, "large"))
			},
		})

		// Once all have ended and there is room, nothing stays behind.
		for _, in := range m.pending() {
			in.acked = !in.partition.closed
			in.Settle(in.acked)
		}
		for range len(m.partitions) + 1 {
			for i, p := range m.partitions {
				if p.room = len(m.inputs); p.rewound {
					m.reopen(i)
				}
			}
			m.collect(t, true)
		}
		for _, in := range m.inputs {
			require.Equal(t, 1, in.released)
			require.True(t, cmp.Or(in.collected, in.partition.closed))
			require.Zero(t, in.partition.kept)
		}
	})
}

func TestMemoryIsReusedOnlyOnceAllOfItsOutputsAreConfirmed(t *testing.T) {
	m := &model{box: outbox.New(func() {})}
	p := m.open(false)
	p.room = 1
	var unconfirmed []*outbox.Output
	for i := range 5000 {
		in := new(input)
		p.lane.Admit(&in.Input, int64(i), in)
		text := []byte(strconv.Itoa(i))
		_, err := m.box.Stage(nil, []*outbox.Input{&in.Input}, outbox.Traits{Kept: i%1000 == 500},
			[]kgo.Record{{Offset: int64(i), Value: text, Headers: []kgo.RecordHeader{{Value: text}}}})
		require.NoError(t, err)
		in.Settle(true)
		out := m.box.Collect(true).Outputs[0]
		if i%500 == 0 {
			unconfirmed = append(unconfirmed, out)
		}
		if i%1000 != 0 {
			out.Confirmed()
		}
	}
	for i, out := range unconfirmed {
		require.Equal(t, strconv.Itoa(500*i), string(out.Record.Value))
		require.Equal(t, out.Record.Value, out.Record.Headers[0].Value)
	}
}
