package kafka

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	maxMessageBytesKey = "max.message.bytes"
	cleanupPolicyKey   = "cleanup.policy"
)

// topicConfig has the settings of a topic that this package needs.
type topicConfig map[string]string

// topicConfigs returns no settings if the client may not read them.
func topicConfigs(ctx context.Context, client *kgo.Client, name string) (topicConfig, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{maxMessageBytesKey, cleanupPolicyKey}},
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	configs := topicConfig{}
	for _, resource := range response.Resources {
		for _, config := range resource.Configs {
			configs[config.Name] = text(config.Value)
		}
	}
	return configs, nil
}

// compacted is also true of the policy "compact,delete".
func (c topicConfig) compacted() bool { return strings.Contains(c[cleanupPolicyKey], "compact") }

func compactionError(topic string, c content) error {
	return configError("topic %q is compacted, so it cannot hold %s: it would keep only the last of each key; set its %s to delete", topic, c, cleanupPolicyKey)
}

// statesRights reports whether the broker has said what this client may do with the topic.
func statesRights(t kmsg.MetadataResponseTopic) bool { return t.AuthorizedOperations > 0 }

// checkRight fails if the broker says that this client lacks the right.
func checkRight(t kmsg.MetadataResponseTopic, right kmsg.ACLOperation) error {
	if !statesRights(t) || t.AuthorizedOperations&(1<<right|1<<kmsg.ACLOperationAll) != 0 {
		return nil
	}
	name := text(t.Topic)
	return &topicError{fmt.Errorf("kafka: this client has no %v right on topic %q (%w)", right, name, kerr.TopicAuthorizationFailed), name}
}
