package cluster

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

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/stream/broker"
)

// clientDefaults make a client notice a moved leader or a returned broker within a second or two.
func clientDefaults() []kgo.Opt {
	return []kgo.Opt{
		kgo.ClientID("aloe"),
		kgo.DialTimeout(DefaultConnectTimeout),
		kgo.MetadataMinAge(500 * time.Millisecond),
		kgo.MetadataMaxAge(30 * time.Second),
		kgo.RetryBackoffFn(retryBackoff),
	}
}

// retryBackoff doubles from 250 ms as franz-go's does, but stops at 1 s in place of 5 s.
func retryBackoff(failures int) time.Duration {
	backoff := broker.Backoff{First: 250 * time.Millisecond, Longest: time.Second, Waits: failures - 1}
	return backoff.Next()
}

const (
	whyCommits   = "it would commit records that are not finished; see Subscription.CommitInterval"
	whyAcks      = "a send counts only once every in-sync replica has it, once and in order"
	whyGroup     = "Receive manages the group and its offsets"
	whyTopics    = "name the topics in the Subscription"
	optionsProbe = "probe"
)

// DefaultConnectTimeout is the default of kafka.Config.ConnectTimeout.
const DefaultConnectTimeout = 5 * time.Second

// LargestSize is the most bytes that franz-go allows for a batch, a request or a response.
const LargestSize = 1 << 30

const defaultDeliveryTimeout = 2 * time.Minute

// refusals lists the franz-go options that must keep their defaults.
var refusals = [][2]string{
	{"AutoCommitMarks", whyCommits},
	{"GreedyAutoCommit", whyCommits},
	{"AutoCommitInterval", whyCommits},
	{"RequiredAcks", whyAcks},
	{"DisableIdempotentWrite", whyAcks},
	{"TransactionalID", "set Subscription.ExactlyOnce, which needs no ID"},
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

// Options is a kafka.Config that has been checked.
type Options struct {
	*Seeds
	Common, Producer, Consumer []kgo.Opt

	// What Aloe has to know of the user's options.
	Partitioner      kgo.Partitioner
	MaxBatchBytes    func(topic string) int32 // LargestSize unless the user has set it
	DefaultTopic     string
	DeliveryTimeout  time.Duration
	RebalanceTimeout time.Duration
	SessionTimeout   time.Duration
	Decompressor     kgo.Decompressor
	Isolation        int8
	InstanceID       string
}

// NewOptions sorts and checks all of a client's options. seeds has the same ones.
func NewOptions(seeds *Seeds, all []kgo.Opt) (*Options, error) {
	o := &Options{Seeds: seeds, Common: append(clientDefaults(), seedsOption{kgo.WithHooks(), seeds}), Consumer: []kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadCommitted())}}
	for _, opt := range all {
		switch opt.(type) {
		case kgo.ProducerOpt:
			o.Producer = append(o.Producer, opt)
		case kgo.ConsumerOpt, kgo.GroupOpt:
			o.Consumer = append(o.Consumer, opt)
		default:
			o.Common = append(o.Common, opt)
		}
	}
	if err := o.inspect(); err != nil {
		return nil, err
	}
	if err := kgo.ValidateOpts(slices.Concat(o.Common, o.Producer, o.Consumer, []kgo.Opt{kgo.ConsumerGroup(optionsProbe)})...); err != nil {
		return nil, fault.ConfigError("%w", err)
	}
	return o, nil
}

// inspect reads the options back from a client that cannot connect, since that is the only
// way to see inside them.
func (o *Options) inspect() error {
	for _, opt := range slices.Concat(o.Producer, o.Consumer) {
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
	if !slices.ContainsFunc(o.Consumer, excludesGroup) {
		offline = append(offline, kgo.ConsumerGroup(optionsProbe))
	}
	plain, err := kgo.NewClient(offline...)
	if err != nil {
		return fault.ConfigError("%w", err)
	}
	defer plain.Close()
	limits := []kgo.Opt{kgo.BrokerMaxReadBytes(LargestSize), kgo.BrokerMaxWriteBytes(LargestSize), kgo.ProducerBatchMaxBytes(LargestSize)}
	probe, err := kgo.NewClient(slices.Concat(offline, limits, o.Producer, o.Consumer)...)
	if err != nil {
		return fault.ConfigError("%w", err)
	}
	defer probe.Close()
	for _, r := range refusals {
		if !reflect.DeepEqual(plain.OptValues(r[0]), probe.OptValues(r[0])) {
			return refusal(r[0], r[1])
		}
	}
	o.Partitioner, _ = probe.OptValue(kgo.RecordPartitioner).(kgo.Partitioner)
	o.MaxBatchBytes, _ = probe.OptValue(kgo.ProducerBatchMaxBytesFn).(func(string) int32)
	o.DefaultTopic, _ = probe.OptValue(kgo.DefaultProduceTopic).(string)
	o.DeliveryTimeout, _ = probe.OptValue(kgo.RecordDeliveryTimeout).(time.Duration)
	o.DeliveryTimeout = cmp.Or(o.DeliveryTimeout, defaultDeliveryTimeout)
	o.RebalanceTimeout, _ = probe.OptValue(kgo.RebalanceTimeout).(time.Duration)
	o.SessionTimeout, _ = probe.OptValue(kgo.SessionTimeout).(time.Duration)
	o.Decompressor, _ = probe.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	o.Isolation, _ = probe.OptValue(kgo.FetchIsolationLevel).(int8)
	o.InstanceID, _ = probe.OptValue(kgo.InstanceID).(string)
	return nil
}

// excludesGroup reports whether opt is valid alone but not in a consumer group.
func excludesGroup(opt kgo.Opt) bool {
	return kgo.ValidateOpts(opt) == nil && kgo.ValidateOpts(opt, kgo.ConsumerGroup(optionsProbe)) != nil
}

func refusal(name, why string) error {
	return fault.ConfigError("the option %s is refused: %s", name, why)
}

// NewClient returns a client with all of the options. Its error is a configuration error.
func NewClient(opts ...[]kgo.Opt) (*kgo.Client, error) {
	all := slices.Concat(opts...)
	found := currentSurvey(all)
	if found != nil {
		all = append(all, kgo.SeedBrokers(found.responsive...))
	}
	client, err := kgo.NewClient(all...)
	if err != nil {
		return nil, fault.ConfigError("%w", err)
	}
	if found != nil {
		found.restoreLater(client)
	}
	return client, nil
}

// HasHook reports whether the client has a hook of type H.
func HasHook[H kgo.Hook](client *kgo.Client) bool {
	hooks, _ := client.OptValue(kgo.WithHooks).([]kgo.Hook)
	return slices.ContainsFunc(hooks, func(h kgo.Hook) bool {
		_, ok := h.(H)
		return ok
	})
}
