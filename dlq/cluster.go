package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

const (
	connectTimeout = 8 * time.Second
	// patience is how long a request may go on failing, as it does while a leader moves.
	patience   = 20 * time.Second
	retryPause = 200 * time.Millisecond
	// maxTopicBytes is the length of the longest name that Kafka allows.
	maxTopicBytes = 249
)

// cluster is a connection to Kafka, for a dead-letter topic or for the destinations of a replay.
type cluster struct {
	config kafka.Config
	client *kgo.Client
	admin  *kadm.Client
}

// dial connects, and fails promptly if it cannot.
func dial(ctx context.Context, config kafka.Config) (*cluster, error) {
	limited, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	config, err := config.Reach(limited)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	options, err := config.ClientOptions()
	if err != nil {
		return nil, err
	}
	options = slices.DeleteFunc(options, func(o kgo.Opt) bool {
		_, consumer := o.(kgo.ConsumerOpt)
		_, group := o.(kgo.GroupOpt)
		return consumer || group
	})
	defaults := []kgo.Opt{kgo.ClientID("aloe-dlq"), kgo.DialTimeout(5 * time.Second), kgo.MetadataMinAge(retryPause)}
	// This client writes only states, to partition 0, and a state that arrives twice does no harm.
	fixed := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.AllISRAcks())}
	client, err := kgo.NewClient(slices.Concat(defaults, options, fixed)...)
	if err != nil {
		return nil, configError("%w", err)
	}
	return &cluster{config: config, client: client, admin: kadm.NewClient(client)}, nil
}

func (c *cluster) close() { c.client.Close() }

// describe returns a topic's metadata. A missing topic wraps kerr.UnknownTopicOrPartition.
func (c *cluster) describe(ctx context.Context, topic string) (found kmsg.MetadataResponseTopic, err error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	missing := topic == "" || len(topic) > maxTopicBytes
	if !missing {
		err = persist(ctx, func(ctx context.Context) error {
			response, err := request.RequestWith(ctx, c.client)
			if err != nil {
				return err
			}
			if len(response.Topics) == 0 || len(response.Brokers) == 0 { // a broker that has just started knows of neither
				return kerr.LeaderNotAvailable
			}
			found = response.Topics[0]
			if missing = found.ErrorCode == kerr.UnknownTopicOrPartition.Code || found.ErrorCode == kerr.InvalidTopicException.Code; missing {
				return nil
			}
			return kerr.ErrorForCode(found.ErrorCode)
		})
	}
	switch {
	case missing:
		return found, missingTopicError(topic)
	case err != nil:
		return found, fmt.Errorf("describe topic %q: %w", topic, err)
	}
	return found, nil
}

type missingTopicError string

func (e missingTopicError) Error() string {
	return fmt.Sprintf("topic %.300q does not exist", string(e))
}
func (missingTopicError) Unwrap() []error {
	return []error{stream.ErrConfig, kerr.UnknownTopicOrPartition}
}

// persist repeats f until it succeeds, a broker refuses it for good, or patience runs out.
func persist(ctx context.Context, f func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var last error
	for {
		err := f(limited)
		if refusal, ok := errors.AsType[*kerr.Error](err); err == nil || ok && !refusal.Retriable {
			return err
		}
		if _, denied := errors.AsType[*kadm.AuthError](err); denied {
			return err
		}
		if limited.Err() == nil || last == nil {
			last = err
		}
		if pause(limited, retryPause) != nil {
			return cmp.Or(ctx.Err(), last)
		}
	}
}

// pause waits for some time, and fails if ctx has ended.
func pause(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// isDenied reports whether a cluster has refused something for lack of a right.
func isDenied(err error) bool {
	return errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.GroupAuthorizationFailed) ||
		errors.Is(err, kerr.ClusterAuthorizationFailed)
}

// findReaders fills in the consumer and share groups that have offsets in each destination, or a member that
// subscribes to it. With an error it still fills in what it found.
func (c *cluster) findReaders(ctx context.Context, destinations []Destination) error {
	if !slices.ContainsFunc(destinations, func(d Destination) bool { return d.System == systemKafka }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	listed, err := c.admin.ListGroups(ctx)
	maps.DeleteFunc(listed, func(name string, _ kadm.ListedGroup) bool { return strings.HasPrefix(name, groupPrefix) })
	note := func(group string, topics []string) {
		for i := range destinations {
			d := &destinations[i]
			if d.System == systemKafka && slices.Contains(topics, d.Topic) && !slices.Contains(d.FailedGroups, group) {
				d.OtherGroups = append(d.OtherGroups, group)
				slices.Sort(d.OtherGroups)
			}
		}
	}
	var groups, shareGroups []string
	for name, group := range listed {
		if strings.EqualFold(group.GroupType, "share") {
			shareGroups = append(shareGroups, name)
		} else {
			groups = append(groups, name)
		}
	}
	if len(shareGroups) > 0 {
		shared, sharedErr := c.admin.DescribeShareGroupOffsets(ctx, shareGroups...)
		for name, group := range shared {
			note(name, slices.Collect(maps.Keys(group.Offsets)))
		}
		err = cmp.Or(err, sharedErr, shared.Error())
	}
	if len(groups) == 0 {
		return err
	}
	commits := c.admin.FetchManyOffsets(ctx, groups...)
	classic, describeErr := c.admin.DescribeGroups(ctx, groups...)
	// A cluster without the newer group protocol refuses this, and has no such groups.
	modern, _ := c.admin.DescribeConsumerGroups(ctx, groups...)
	for _, name := range groups {
		topics := append(classic[name].JoinTopics(), commits[name].CommittedPartitions().Topics()...)
		for _, member := range modern[name].Members {
			topics = append(append(topics, member.SubscribedTopics...), member.Assignment.Topics()...)
		}
		note(name, topics)
	}
	return cmp.Or(err, describeErr, commits.Error())
}
