// Package share is the source of kafka.ReceiveShared: a member of a share group, with a session on each broker.
//
// It makes the requests itself, through a franz-go client. That library's share consumer accepts every
// unsettled record at its next poll, so a stream could fetch nothing while one record was still at work.
//
// A partition's mutex takes no other. The member's is held while it opens a lane.
package share

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/produce"
	"github.com/aloestream/aloe/stream/broker"
)

// Kafka's default limit of deliveries, and the highest that it lets a group have by default.
const defaultDeliveryLimit, highestDeliveryLimit = 5, 10

// Settings is a kafka.ShareSubscription that has been checked.
type Settings struct {
	*cluster.Options
	Group, ResendTopic                        string
	Topics                                    []string // with the ResendTopic
	OnNack                                    broker.NackMode
	Prefetch, MaxBufferedBytes, DeliveryLimit int
	KeepGroupConfig                           bool
	CrashNotes                                broker.Files
}

// NewSource returns the source of one Run. It calls settings for each subscription.
func NewSource(settings func() (*Settings, error)) broker.Source[*kgo.Record] {
	history := new(fault.History)
	return func(ctx context.Context, out *broker.Outlet[*kgo.Record]) (err error) {
		m := &member{out: out, history: history}
		if m.Settings, err = settings(); err != nil {
			return broker.Denied(err, history.Last(fault.TheCredential))
		}
		if m.client, err = cluster.NewClient(m.Common); err != nil {
			return err
		}
		defer m.client.Close()
		if m.sender, err = produce.NewSender(m.Options); err != nil {
			return err
		}
		defer m.sender.Close()
		if err := m.start(ctx); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		return m.run(ctx)
	}
}

// start makes every check, so that a stream which cannot work uses up no delivery.
func (m *member) start(ctx context.Context) error {
	metadata, err := m.inspect(ctx)
	if err != nil {
		return m.history.Mark(err)
	}
	for _, topic := range m.Topics {
		m.history.Note(fault.TheTopic(topic))
		if err := m.sender.Endpoint(cmp.Or(m.ResendTopic, topic)).Check(ctx); err != nil {
			return fmt.Errorf("%w; a share group resends a record before Kafka discards it, and ShareSubscription.ResendTopic says where", err)
		}
	}
	m.bytesPerBroker = m.MaxBufferedBytes / len(metadata.Brokers)
	id := cluster.Identify(metadata)
	m.CrashNotes, err = m.out.StartQueue(ctx, delegate.Subscription{Reads: func(to delegate.Destination) bool {
		return to.System == cluster.System && cluster.Same(to.Cluster, id) && slices.Contains(m.Topics, to.Topic)
	}}, m.CrashNotes)
	if err != nil {
		return err
	}
	return m.history.Mark(m.configureGroup(ctx, metadata.Brokers[0].NodeID))
}

// inspect checks the cluster and the topics.
func (m *member) inspect(ctx context.Context) (*kmsg.MetadataResponse, error) {
	if err := m.Reach(ctx, m.client); err != nil {
		return nil, err
	}
	m.history.Note(fault.TheCredential)
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	if version, err := cluster.Version(ctx, m.client, kmsg.ShareAcknowledge); version < 2 {
		return nil, cmp.Or(err, fault.ConfigError("share groups need Kafka 4.2 or later, which can renew a record's lock"))
	}
	metadata, err := cluster.Describe(ctx, m.client, m.Topics, cluster.TopicWait)
	for i := 0; err == nil && i < len(metadata.Topics); i++ {
		err = cluster.CheckRight(metadata.Topics[i], kmsg.ACLOperationRead)
	}
	return metadata, err
}

// configureGroup learns the group's delivery limit. It also replaces three of Kafka's defaults, by which a new
// group would skip all that its topics hold, read aborted transactions, and have no delivery to spare.
func (m *member) configureGroup(ctx context.Context, anyBroker int32) error {
	const group, limitKey = kmsg.ConfigResourceTypeGroupConfig, "share.delivery.count.limit"
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	config, err := cluster.ReadConfig(ctx, m.client, group, m.Group)
	set := func(key, value string) (refusal error) {
		if err == nil && !m.KeepGroupConfig && config[key].Source != kmsg.ConfigSourceGroupConfig && cluster.Text(config[key].Value) != value {
			if refusal = cluster.SetConfig(ctx, m.client, group, m.Group, key, value); refusal == nil {
				config[key] = kmsg.DescribeConfigsResponseResourceConfig{Value: &value}
				m.out.Log(slog.LevelInfo, "set the share group's "+key, slog.String("group", m.Group), slog.String("value", value))
			}
		}
		return refusal
	}
	err = cmp.Or(err, set("share.auto.offset.reset", "earliest"), set("share.isolation.level", []string{"read_uncommitted", "read_committed"}[m.Isolation]))
	if err != nil && (!m.KeepGroupConfig || fault.Transient(err)) {
		return fault.Explain(fmt.Sprintf("the settings of share group %q (without rights on them, set KeepGroupConfig)", m.Group), err)
	}
	if own, _ := strconv.Atoi(cluster.Text(config[limitKey].Value)); own > 0 && own < highestDeliveryLimit {
		_ = set(limitKey, fmt.Sprint(highestDeliveryLimit)) // if the cluster refuses, the lower limit serves
	}
	m.DeliveryLimit = cmp.Or(config.Inherited(ctx, m.client, anyBroker, limitKey), m.DeliveryLimit, defaultDeliveryLimit)
	m.resendFrom = max(m.DeliveryLimit-2, min(m.DeliveryLimit, defaultDeliveryLimit))
	return nil
}
