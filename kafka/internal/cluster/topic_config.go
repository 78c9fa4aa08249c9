package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

// The names of the settings in a [TopicConfig].
const (
	MaxMessageBytesKey = "max.message.bytes"
	CleanupPolicyKey   = "cleanup.policy"
)

// TopicConfig has the settings of a topic that this package needs.
type TopicConfig map[string]string

// ReadTopicConfig returns a topic's settings, or none if the broker will not tell them to this client.
// It fails if the broker cannot tell them now, so that an outage never lets a compacted topic pass.
func ReadTopicConfig(ctx context.Context, client *kgo.Client, name string) (TopicConfig, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	var described Config
	err := wait.Persist(ctx, kerr.IsRetriable, func() (err error) {
		described, err = ReadConfig(ctx, client, kmsg.ConfigResourceTypeTopic, name, MaxMessageBytesKey, CleanupPolicyKey)
		return err
	})
	unanswered := described == nil && (ctx.Err() != nil || errors.Is(err, kgo.ErrClientClosed) || !fault.Classify(err).Fatal)
	if unanswered || kerr.IsRetriable(err) {
		return nil, fmt.Errorf("kafka: describe topic %q: %w", name, err)
	}
	configs := TopicConfig{}
	for key, setting := range described {
		configs[key] = Text(setting.Value)
	}
	return configs, nil
}

// Compacted reports whether the topic's cleanup policy is "compact" or "compact,delete".
func (c TopicConfig) Compacted() bool { return strings.Contains(c[CleanupPolicyKey], "compact") }

// CompactionError says that a compacted topic cannot hold the given kind of content.
func CompactionError(topic string, content string) error {
	return fault.ConfigError("topic %q is compacted, so it cannot hold %s: it would keep only the last of each key; set its %s to delete", topic, content, CleanupPolicyKey)
}

// StatesRights reports whether the broker has said what this client may do with the topic.
func StatesRights(t kmsg.MetadataResponseTopic) bool { return t.AuthorizedOperations > 0 }

// CheckRight fails if the broker says that this client lacks the right.
func CheckRight(t kmsg.MetadataResponseTopic, right kmsg.ACLOperation) error {
	if !StatesRights(t) || t.AuthorizedOperations&(1<<right|1<<kmsg.ACLOperationAll) != 0 {
		return nil
	}
	name := Text(t.Topic)
	return fault.AboutTopic(name, fmt.Errorf("kafka: this client has no %v right on topic %q (%w)", right, name, kerr.TopicAuthorizationFailed))
}
