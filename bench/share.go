package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// shareLocks is how many records Kafka locks in one partition by default.
const shareLocks = 2000

func shareCase() benchCase {
	const n = usualCount / 2
	shared := work{shape: usual.shape, shared: true}
	return benchCase{
		name: "share", title: "Relay from a share group", broker: apache, time: 40 * time.Second, warmUp: 5 * time.Second,
		contenders:  []contender{shared.by("franz-go", n, franzGoShare), shared.by("aloe", n, aloePlain)},
		comparisons: []comparison{ratio("Relay from a share group", againstFranzGo, rate, "aloe", "franz-go").atLeast(0.9)},
	}
}

// franzGoShare accepts a poll's records once all of them are confirmed. It has to wait for that,
// since the next poll would accept them anyway. Meanwhile franz-go fetches ahead.
func franzGoShare(ctx context.Context, _ work, j job, m *meter) error {
	producer, err := kgo.NewClient(kgo.SeedBrokers(j.Broker), kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	defer producer.Close()
	_, _, err = producer.ProducerID(ctx)
	if err := errors.Join(err, startAtEarliest(ctx, producer, j.ID)); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	consumer, err := kgo.NewClient(kgo.SeedBrokers(j.Broker), kgo.ShareGroup(j.ID), kgo.ConsumeTopics(j.In),
		kgo.ShareMaxRecords(shareLocks), kgo.FetchMaxWait(10*time.Millisecond),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
			if err := results.Error(); err != nil {
				fail(err)
			}
		}))
	if err != nil {
		return err
	}
	defer m.stop()
	defer consumer.Close()
	for m.open.Load() > 0 {
		fetches := consumer.PollFetches(ctx)
		records := fetches.Records()
		for _, r := range records {
			if m.see(r.Partition, r.Offset) {
				m.finishPartition()
			}
			r.Topic, r.Timestamp = j.Out, time.Time{}
		}
		if err := errors.Join(fetches.Err(), producer.ProduceSync(ctx, records...).FirstErr()); err != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		consumer.MarkAcks(kgo.AckAccept)
	}
	return errors.Join(consumer.FlushAcks(ctx), context.Cause(ctx))
}

// startAtEarliest gives a share group the settings that Aloe gives its own.
func startAtEarliest(ctx context.Context, client *kgo.Client, group string) error {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "share.auto.offset.reset", Value: new("earliest")}, {Name: "share.isolation.level", Value: new("read_committed")},
		},
	}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Resources[0].ErrorCode)
}

// verifyAccepts fails unless the job's share group has no record of its input left.
func (c *cluster) verifyAccepts(ctx context.Context, j job) error {
	described, err := c.admin.DescribeShareGroupOffsets(ctx, j.ID)
	if err != nil {
		return err
	}
	for p := range j.Ends {
		if o, found := described[j.ID].Offsets[j.In][int32(p)]; !found || o.Lag != 0 {
			return fmt.Errorf("the share group has not finished partition %d: %+v", p, o)
		}
	}
	return nil
}
