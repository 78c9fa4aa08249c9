package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/internal/testenv"
)

// cluster is a Kafka broker in another process.
type cluster struct {
	addr  string
	admin *kadm.Client
	stop  func()
	// inputs are the topics that the runs read, each under a group of its own.
	inputs map[input]string
	// outcomes saves working out in each round what a run must write.
	outcomes map[assignment]outcome
	topics   int
}

type input struct {
	shape
	n int
}

func connect(addr string, stop func()) (*cluster, error) {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(addr), kgo.MetadataMinAge(10*time.Millisecond))
	if err != nil {
		stop()
		return nil, err
	}
	return &cluster{addr: addr, admin: admin, stop: stop, inputs: map[input]string{}, outcomes: map[assignment]outcome{}}, nil
}

func (c *cluster) close() {
	c.admin.Close()
	c.stop()
}

func startApache(ctx context.Context, versions map[string]string) (*cluster, error) {
	broker, err := testenv.StartKafka(ctx, testenv.KafkaConfig{Throughput: true, Properties: []string{
		"log.initial.task.delay.ms=0", "log.segment.delete.delay.ms=20", // a deleted topic is gone before the next run
	}})
	if err != nil {
		return nil, err
	}
	versions["Apache Kafka"] = pomVersion("../internal/testenv/java/kafka.pom.xml", "kafka_2.13")
	versions["Java"] = programVersion(ctx, "java", "-version")
	return connect(broker.Brokers()[0], broker.Close)
}

// newTopic returns the name of a new topic, once each of its partitions is served.
func (c *cluster) newTopic(ctx context.Context, partitions int) (string, error) {
	c.topics++
	name := fmt.Sprint("topic", c.topics)
	if _, err := c.admin.CreateTopic(ctx, int32(partitions), 1, nil, name); err != nil {
		return "", err
	}
	for {
		ends, err := c.ends(ctx, name)
		if err == nil && len(ends) == partitions {
			return name, nil
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return "", errors.Join(err, ctx.Err())
		}
	}
}

func (c *cluster) ends(ctx context.Context, topic string) (map[int32]kadm.ListedOffset, error) {
	listed, err := c.admin.ListEndOffsets(ctx, topic)
	return listed[topic], errors.Join(err, listed.Error())
}

func (c *cluster) drop(ctx context.Context, topics ...string) error {
	if topics = slices.DeleteFunc(topics, func(name string) bool { return name == "" }); len(topics) == 0 {
		return nil
	}
	deleted, err := c.admin.DeleteTopics(ctx, topics...)
	return errors.Join(err, deleted.Error())
}

func (c *cluster) dropInputs(ctx context.Context, isSpent func(input) bool) error {
	var topics []string
	for in, topic := range c.inputs {
		if isSpent(in) {
			topics = append(topics, topic)
			delete(c.inputs, in)
		}
	}
	return c.drop(ctx, topics...)
}

func (c *cluster) producer(topic string, opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(opts, kgo.SeedBrokers(c.addr), kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedBytes(32<<20))...)
}

// consumer reads committed records only.
func (c *cluster) consumer(topic string, opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(opts, kgo.SeedBrokers(c.addr), kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(8<<20))...)
}

// filled returns a topic that holds the input.
func (c *cluster) filled(ctx context.Context, in input) (string, error) {
	if topic, ok := c.inputs[in]; ok {
		return topic, nil
	}
	topic, err := c.newTopic(ctx, in.partitions)
	if err != nil {
		return "", err
	}
	client, err := c.producer(topic, kgo.ProducerBatchMaxBytes(256<<10))
	if err != nil {
		return "", err
	}
	defer client.Close()
	sent := kgo.AbortingFirstErrPromise(client)
	for id := 0; id < in.n && ctx.Err() == nil; id++ {
		for _, r := range in.onTopic(id) {
			if in.timed {
				r.Timestamp = timeOf(id, in.n)
			}
			client.Produce(ctx, r, sent.Promise())
		}
	}
	if err := errors.Join(sent.Err(), ctx.Err()); err != nil {
		return "", fmt.Errorf("fill the input: %w", err)
	}
	c.inputs[in] = topic
	return topic, nil
}

// read calls f with the records of a consumer until it has had n.
func read(ctx context.Context, client *kgo.Client, n int64, f func(*kgo.Record)) error {
	for n > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(f)
		n -= int64(fetches.NumRecords())
	}
	return nil
}

// verify fails unless the topic's committed records are exactly what is wanted. With updates, only the last
// record of each key counts.
func (c *cluster) verify(ctx context.Context, what, topic string, want tally, updates bool) error {
	unread, err := c.ends(ctx, topic)
	if err != nil {
		return err
	}
	maps.DeleteFunc(unread, func(_ int32, end kadm.ListedOffset) bool { return end.Offset == 0 })
	client, err := c.consumer(topic, kgo.KeepControlRecords()) // a partition may end on a transaction's marker
	if err != nil {
		return err
	}
	defer client.Close()
	var got tally
	last := map[string]string{}
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			switch {
			case r.Attrs.IsControl():
			case updates:
				last[string(r.Key)] = string(r.Value)
			default:
				got.addMessage(r.Key, r.Value)
			}
			if r.Offset+1 >= unread[r.Partition].Offset {
				delete(unread, r.Partition)
			}
		}
	}
	for key, value := range last {
		got.addMessage([]byte(key), []byte(value))
	}
	return want.check(what, got)
}

// stableCommits waits for the offsets of the group's last transaction, which a broker applies
// only after it has answered the commit.
func (c *cluster) stableCommits(ctx context.Context, group string) (kadm.OffsetResponses, error) {
	for {
		commits, err := c.admin.FetchOffsets(kadm.RequireStable(ctx), group)
		if !errors.Is(errors.Join(err, commits.Error()), kerr.UnstableOffsetCommit) {
			return commits, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// verifyCommits fails unless the job's group has committed the whole of its input.
func (c *cluster) verifyCommits(ctx context.Context, j job) error {
	commits, err := c.stableCommits(ctx, j.ID)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	for p, end := range j.Ends {
		if commit, _ := commits.Lookup(j.In, int32(p)); max(commit.At, 0) != end {
			return fmt.Errorf("partition %d is committed at %d, and ends at %d", p, commit.At, end)
		}
	}
	return nil
}
