package kafkagroup

import (
	"context"
	"maps"
	"slices"

	"github.com/aloestream/aloe/stream/broker"
)

// Status is where a group stands, as far as it has committed. Its counts are of offsets, so they
// include the markers of transactions and the gaps that compaction leaves.
type Status struct {
	Group string `json:"group"`
	// Members is 0 for a group that has stopped.
	Members int `json:"members"`
	// Partitions are all those of the topics for which the group has a commit or an assignment.
	Partitions []Partition `json:"partitions"`
}

// Partition is where a group stands in one partition.
type Partition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Start is the log's first offset, and End the one after its last. An open transaction does not count yet.
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// Offset is that of the first unfinished record. It is the commit, or Start if Committed is false.
	Offset    int64 `json:"offset"`
	Committed bool  `json:"committed"`
	// Lag counts the log's offsets from Offset on, and Unfinished those of them that are yet to be delivered.
	Lag        int64 `json:"lag"`
	Unfinished int64 `json:"unfinished"`
	// Finished has the records beyond Offset that have finished.
	Finished []Range `json:"finished,omitempty"`
	// Skipped has the offsets beyond Offset that a skip has taken out.
	Skipped []int64 `json:"skipped,omitempty"`
	// Crashes is nil unless a process has died at this place.
	Crashes *Crashes `json:"crashes,omitempty"`
	// Owner is the client ID and the host of the member that has the partition, if one has.
	Owner string `json:"owner,omitempty"`
}

// Range is the offsets from First to Last, both included.
type Range struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// Crashes is what the crash guard has noted in a partition.
type Crashes struct {
	// Deaths counts the owners that have died here.
	Deaths int `json:"deaths"`
	// Until is the offset before which the records lie that can have caused that, or 0 if it is not known yet.
	Until int64 `json:"until"`
	// Suspects are the records that have been in hand alone.
	Suspects []Suspect `json:"suspects,omitempty"`
}

// Suspect is a record that the crash guard has run alone.
type Suspect struct {
	Offset int64 `json:"offset"`
	// Deaths counts the processes that have died meanwhile.
	Deaths int `json:"deaths"`
	// Running says that the partition's owner had it in hand at the last commit. That owner may have died since.
	Running bool `json:"running"`
	// Convicted says that it is not run again, and fails with stream.ErrCrashed.
	Convicted bool `json:"convicted"`
}

// crashesOf counts the death of an owner that has left its note behind, as the next owner will.
func crashesOf(notes broker.CrashNotes, running bool) *Crashes {
	if !running {
		notes = notes.Inherited()
	}
	if notes.Deaths == 0 && len(notes.Suspects) == 0 {
		return nil
	}
	crashes := &Crashes{Deaths: notes.Deaths, Until: notes.Until}
	for _, s := range notes.Suspects {
		crashes.Suspects = append(crashes.Suspects, Suspect{Offset: s.Position, Deaths: s.Deaths, Running: s.Running, Convicted: s.Convicted})
	}
	return crashes
}

// Status returns where the group stands. The group may be running.
func (g *Group) Status(ctx context.Context) (Status, error) { return call(ctx, g.status) }

func (g *Group) status(ctx context.Context) (Status, error) {
	members, err := g.members(ctx)
	if err != nil {
		return Status{}, err
	}
	stored, err := g.commits(ctx, false)
	if err != nil {
		return Status{}, err
	}
	owners := owners(members)
	metadata, err := g.describe(ctx, nil, slices.AppendSeq(slices.Collect(maps.Keys(stored)), maps.Keys(owners)))
	if err != nil {
		return Status{}, err
	}
	positions, err := g.positions(ctx, metadata, nil, stored)
	if err != nil {
		return Status{}, err
	}
	status := Status{Group: g.name, Members: len(members), Partitions: make([]Partition, len(positions))}
	for i, p := range positions {
		status.Partitions[i] = p.status(owners[p.id])
		status.Partitions[i].Crashes = crashesOf(p.commit.CrashNotes(), len(members) > 0)
	}
	return status, nil
}

func (p position) status(owner string) Partition {
	s := Partition{
		Topic: p.id.Topic, Partition: p.id.Partition, Start: p.start, End: p.end, Offset: p.commit.Offset, Committed: p.committed,
		Lag: p.lag(p.commit), Unfinished: p.unfinished(p.commit, p.end), Skipped: p.commit.Excluded(), Owner: owner,
	}
	for _, r := range p.commit.Finished() {
		s.Finished = append(s.Finished, Range{First: r.From, Last: r.To - 1})
	}
	return s
}
