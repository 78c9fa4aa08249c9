package cluster

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/fault"
)

const (
	MaxMessageBytesKey = "max.message.bytes"
	cleanupPolicyKey   = "cleanup.policy"
)

// topicConfig has the settings of a topic that this package needs.
type topicConfig map[string]string

// TopicConfigs returns no settings if the client may not read them.
func TopicConfigs(ctx context.Context, client *kgo.Client, name string) (topicConfig, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{MaxMessageBytesKey, cleanupPolicyKey}},
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	configs := topicConfig{}
	for _, resource := range response.Resources {
		for _, config := range resource.Configs {
			configs[config.Name] = Text(config.Value)
		}
	}
	return configs, nil
}

// Compacted is also true of the policy "compact,delete".
func (c topicConfig) Compacted() bool { return strings.Contains(c[cleanupPolicyKey], "compact") }

func CompactionError(topic string, content string) error {
	return fault.ConfigError("topic %q is compacted, so it cannot hold %s: it would keep only the last of each key; set its %s to delete", topic, content, cleanupPolicyKey)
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
