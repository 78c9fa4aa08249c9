package kafka

import (
	"cmp"
	"context"
	"errors"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	whyCommits   = "it would commit records that are not finished; see Subscription.CommitInterval"
	whyAcks      = "a send counts only once every in-sync replica has it, once and in order"
	whyGroup     = "Receive manages the group and its offsets"
	whyTopics    = "name the topics in the Subscription"
	optionsProbe = "probe"
)

// refusals lists the franz-go options that must keep their defaults.
var refusals = [][2]string{
	{"AutoCommitMarks", whyCommits},
	{"GreedyAutoCommit", whyCommits},
	{"AutoCommitInterval", whyCommits},
	{"RequiredAcks", whyAcks},
	{"DisableIdempotentWrite", whyAcks},
	{"TransactionalID", "a record is acked when it is confirmed, and a transaction could still abort it"},
	{"ManualFlushing", "nothing would ever be sent"},
	{"DefaultProduceTopicAlways", "dead letters would go to that topic too"},
	{"ConsumerGroup", "set Subscription.Group"},
	{"ShareGroup", whyGroup},
	{"OnOffsetsFetched", whyGroup},
	{"AdjustFetchOffsetsFn", whyGroup},
	{"ConsumeTopics", whyTopics},
	{"ConsumePartitions", whyTopics},
	{"ConsumeRegex", whyTopics},
	{"ConsumeResetOffset", "set Subscription.Start or Subscription.ResetOutOfRange"},
	{"ConsumeStartOffset", "set Subscription.Start"},
}

// options is a [Config] that has been checked.
type options struct {
	addresses                  []string
	common, producer, consumer []kgo.Opt

	// What Aloe has to know of the user's options.
	partitioner      kgo.Partitioner
	defaultTopic     string
	deliveryTimeout  time.Duration
	rebalanceTimeout time.Duration
	sessionTimeout   time.Duration
	isolation        int8
}

func (c Config) check() (*options, error) {
	all, err := c.ClientOptions()
	if err != nil {
		return nil, err
	}
	o := &options{addresses: c.addresses(), common: clientDefaults(), consumer: []kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadCommitted())}}
	for _, opt := range all {
		switch opt.(type) {
		case kgo.ProducerOpt:
			o.producer = append(o.producer, opt)
		case kgo.ConsumerOpt, kgo.GroupOpt:
			o.consumer = append(o.consumer, opt)
		default:
			o.common = append(o.common, opt)
		}
	}
	if err := o.inspect(); err != nil {
		return nil, err
	}
	if err := kgo.ValidateOpts(slices.Concat(o.common, o.producer, o.consumer, []kgo.Opt{kgo.ConsumerGroup(optionsProbe)})...); err != nil {
		return nil, configError("%w", err)
	}
	return o, nil
}

// inspect reads the options back from a client that cannot connect, since that is the only
// way to see inside them.
func (o *options) inspect() error {
	for _, opt := range slices.Concat(o.producer, o.consumer) {
		// Some options show only in how they fail on their own.
		switch err := kgo.ValidateOpts(opt); {
		case err == nil:
		case strings.Contains(err.Error(), "acks=all"):
			return refusal("RequiredAcks", whyAcks)
		case strings.Contains(err.Error(), "assigned/revoked/lost"):
			return refusal("OnPartitionsAssigned, OnPartitionsRevoked or OnPartitionsLost", whyGroup)
		}
	}
	offline := []kgo.Opt{kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported })}
	if !slices.ContainsFunc(o.consumer, excludesGroup) {
		offline = append(offline, kgo.ConsumerGroup(optionsProbe))
	}
	plain, err := kgo.NewClient(offline...)
	if err != nil {
		return configError("%w", err)
	}
	defer plain.Close()
	limits := []kgo.Opt{kgo.BrokerMaxReadBytes(1 << 30), kgo.BrokerMaxWriteBytes(1 << 30)}
	probe, err := kgo.NewClient(slices.Concat(offline, limits, o.producer, o.consumer)...)
	if err != nil {
		return configError("%w", err)
	}
	defer probe.Close()
	for _, r := range refusals {
		if !reflect.DeepEqual(plain.OptValues(r[0]), probe.OptValues(r[0])) {
			return refusal(r[0], r[1])
		}
	}
	o.partitioner, _ = probe.OptValue(kgo.RecordPartitioner).(kgo.Partitioner)
	o.defaultTopic, _ = probe.OptValue(kgo.DefaultProduceTopic).(string)
	o.deliveryTimeout, _ = probe.OptValue(kgo.RecordDeliveryTimeout).(time.Duration)
	o.deliveryTimeout = cmp.Or(o.deliveryTimeout, defaultDeliveryTimeout)
	o.rebalanceTimeout, _ = probe.OptValue(kgo.RebalanceTimeout).(time.Duration)
	o.sessionTimeout, _ = probe.OptValue(kgo.SessionTimeout).(time.Duration)
	o.isolation, _ = probe.OptValue(kgo.FetchIsolationLevel).(int8)
	return nil
}

// excludesGroup reports whether opt is valid alone but not in a consumer group.
func excludesGroup(opt kgo.Opt) bool {
	return kgo.ValidateOpts(opt) == nil && kgo.ValidateOpts(opt, kgo.ConsumerGroup(optionsProbe)) != nil
}

func refusal(name, why string) error { return configError("the option %s is refused: %s", name, why) }

func newClient(opts ...[]kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(slices.Concat(opts...)...)
	if err != nil {
		return nil, configError("%w", err)
	}
	return client, nil
}

func hasHook[H kgo.Hook](client *kgo.Client) bool {
	hooks, _ := client.OptValue(kgo.WithHooks).([]kgo.Hook)
	return slices.ContainsFunc(hooks, func(h kgo.Hook) bool {
		_, ok := h.(H)
		return ok
	})
}
