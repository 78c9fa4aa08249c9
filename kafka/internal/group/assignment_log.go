package group

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/stream/broker"
)

// assignmentLog writes one line for each change to a member's assignment. It remembers the assignment,
// since franz-go also revokes partitions that the member has already counted as lost.
type assignmentLog struct {
	out   *broker.Outlet[*kgo.Record]
	group string

	mu    sync.Mutex
	owned map[cluster.PartitionID]bool
}

func (l *assignmentLog) assigned(added map[string][]int32) {
	l.write(slog.LevelInfo, "partitions were assigned", added, true)
}

func (l *assignmentLog) revoked(taken map[string][]int32) {
	l.write(slog.LevelInfo, "partitions were revoked", taken, false)
}

func (l *assignmentLog) revokedAll() { l.revoked(l.all()) }

func (l *assignmentLog) lostAll() { l.write(slog.LevelWarn, "partitions were lost", l.all(), false) }

func (l *assignmentLog) all() map[string][]int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cluster.ByTopic(slices.Collect(maps.Keys(l.owned))...)
}

// write logs those of the partitions that have changed hands, as in "orders[0 2] payments[1]".
func (l *assignmentLog) write(level slog.Level, message string, partitions map[string][]int32, owned bool) {
	var changes []string
	l.mu.Lock()
	for _, topic := range slices.Sorted(maps.Keys(partitions)) {
		var changed []int32
		for _, n := range slices.Sorted(slices.Values(partitions[topic])) {
			id := cluster.PartitionID{Topic: topic, Partition: n}
			if l.owned[id] != owned {
				changed = append(changed, n)
			}
			if delete(l.owned, id); owned {
				l.owned[id] = true
			}
		}
		if len(changed) > 0 {
			changes = append(changes, fmt.Sprintf("%s%d", topic, changed))
		}
	}
	l.mu.Unlock()
	if len(changes) == 0 {
		return
	}
	attrs := []slog.Attr{slog.String("partitions", strings.Join(changes, " "))}
	if l.group != "" {
		attrs = append(attrs, slog.String("group", l.group))
	}
	l.out.Log(level, message, attrs...)
}
