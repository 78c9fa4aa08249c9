package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	// RequestTimeout bounds a start-up check or a commit, retries included.
	RequestTimeout = 15 * time.Second
	// TopicWait is how long a new topic may take to become known to every broker.
	TopicWait = 500 * time.Millisecond
	// loadWait is how long a broker that has just started may take to learn of the first topic.
	loadWait = 3 * time.Second
)

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// CheckTopicName fails for a name that Kafka does not allow.
func CheckTopicName(name string) error {
	if !topicName.MatchString(name) {
		return fault.ConfigError("%.300q is not a topic name, which has 1 to 249 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

// CreatesTopics reports whether the client asks brokers to create missing topics.
func CreatesTopics(client *kgo.Client) bool {
	allowed, _ := client.OptValue(kgo.AllowAutoTopicCreation).(bool)
	return allowed
}

// Describe returns the metadata of the named topics, or of all topics if names is nil. It waits for
// up to maxWait for a missing topic to appear, and longer if the broker may have just started. With a
// maxWait of 0 it believes the first answer. The error for one topic comes with the metadata of all.
func Describe(ctx context.Context, client *kgo.Client, names []string, maxWait time.Duration) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = CreatesTopics(client)
	request.IncludeTopicAuthorizedOperations = true
	for _, name := range names {
		if err := CheckTopicName(name); err != nil {
			return nil, err
		}
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	for began := time.Now(); ; {
		response, err := RequestMetadata(ctx, client, request)
		if err != nil {
			return nil, fault.Explain("describe the topics", err)
		}
		i := slices.IndexFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool {
			return t.ErrorCode != 0 && t.ErrorCode != kerr.LeaderNotAvailable.Code
		})
		if i < 0 || names == nil {
			return response, nil
		}
		name, err := Text(response.Topics[i].Topic), kerr.ErrorForCode(response.Topics[i].ErrorCode)
		switch {
		case !errors.Is(err, kerr.UnknownTopicOrPartition):
			return response, fault.AboutTopic(name, fault.Explain(fmt.Sprintf("topic %q", name), err))
		case time.Since(began) < maxWait:
		case maxWait == 0 || time.Since(began) >= loadWait || knowsOthers(ctx, client, name):
			return response, fault.AboutTopic(name, fmt.Errorf("kafka: topic %q %w (%w)", name, fault.ErrMissingTopic, err))
		}
		if !broker.Sleep(ctx.Done(), wait.RetryPause) {
			return nil, ctx.Err()
		}
	}
}

var errStarting = fmt.Errorf("the broker has just started, and does not know its cluster yet (%w)", kerr.BrokerNotAvailable)

// RequestMetadata waits out a broker that knows of no broker, not even itself. Such a broker says
// of every topic that it does not exist.
func RequestMetadata(ctx context.Context, client *kgo.Client, request *kmsg.MetadataRequest) (response *kmsg.MetadataResponse, err error) {
	err = wait.Persist(ctx, func(err error) bool { return errors.Is(err, errStarting) }, func() error {
		if response, err = request.RequestWith(ctx, client); err == nil && len(response.Brokers) == 0 {
			return errStarting
		}
		return err
	})
	return response, err
}

// knowsOthers reports whether the cluster lists some topics, but not this one. A broker that has
// just started learns of the brokers first, and of the topics a moment later.
func knowsOthers(ctx context.Context, client *kgo.Client, topic string) bool {
	all, err := RequestMetadata(ctx, client, kmsg.NewPtrMetadataRequest())
	return err == nil && len(all.Topics) > 0 &&
		!slices.ContainsFunc(all.Topics, func(t kmsg.MetadataResponseTopic) bool { return Text(t.Topic) == topic })
}

// Identify names a cluster by its ID and its brokers. Neither is enough alone: test clusters share
// an ID, and brokers come and go.
func Identify(metadata *kmsg.MetadataResponse) string {
	parts := []string{"id=" + Text(metadata.ClusterID)}
	for _, broker := range metadata.Brokers {
		parts = append(parts, net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))))
	}
	return strings.Join(parts, " ")
}

// Same reports whether two results of [Identify] are of one cluster.
func Same(a, b string) bool {
	as, bs := strings.Split(a, " "), strings.Split(b, " ")
	return as[0] == bs[0] && slices.ContainsFunc(as[1:], func(broker string) bool { return slices.Contains(bs, broker) })
}

// Text returns the string, or "" for nil.
func Text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// System names Kafka in positions, logs and metrics.
const System = "kafka"
