package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Topics names the topics of a run.
type Topics struct{ Input, Output, DeadLetters, Sums string }

// Run reads the topics to their ends and judges them. Nothing may still be writing to them.
// cluster has the options of a client. archived has what [Archive] saved of each earlier output
// topic, oldest first, and is judged as the beginning of the output. expelled holds the writers
// that lost their place in the group without handing it over. exactlyOnce makes a violation of
// each duplicate and each stale write.
func Run(ctx context.Context, cluster []kgo.Opt, topics Topics, archived []*kgo.Record, expelled map[Writer]bool, exactlyOnce bool) (Report, error) {
	t := newTally(expelled)
	t.ExactlyOnce = exactlyOnce
	for _, pass := range []struct {
		topic    string
		archived []*kgo.Record
		take     func(*kgo.Record)
	}{{topics.Input, nil, t.input}, {topics.Output, archived, t.output}, {topics.DeadLetters, nil, t.deadLetter}} {
		for _, r := range pass.archived {
			pass.take(r)
		}
		if err := read(ctx, cluster, pass.topic, pass.take); err != nil {
			return Report{}, fmt.Errorf("read topic %q: %w", pass.topic, err)
		}
	}
	return t.finish(), nil
}

// read takes the committed records of a topic. It waits for the transactions that are open to end.
func read(ctx context.Context, cluster []kgo.Opt, topic string, take func(*kgo.Record)) error {
	client, err := kgo.NewClient(append(slices.Clip(cluster), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())...)
	if err != nil {
		return err
	}
	defer client.Close()
	ends, err := awaitEnds(ctx, kadm.NewClient(client), topic)
	if err != nil {
		return err
	}
	for len(ends) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() { // a partition may end on the marker of a transaction
				take(r)
			}
			if r.Offset+1 >= ends[r.Partition] {
				delete(ends, r.Partition)
			}
		}
	}
	return nil
}

// awaitEnds returns the ends of the partitions that have records, once all have a leader.
func awaitEnds(ctx context.Context, admin *kadm.Client, topic string) (map[int32]int64, error) {
	for {
		listed, err := admin.ListEndOffsets(ctx, topic)
		if err == nil {
			err = listed.Error()
		}
		if err == nil {
			ends := map[int32]int64{}
			listed.Each(func(end kadm.ListedOffset) {
				if end.Offset > 0 {
					ends[end.Partition] = end.Offset
				}
			})
			return ends, nil
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(200 * time.Millisecond):
		}
	}
}
