package testenv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// KafkaAccess manages the users and rights of a secured cluster. Every broker must be running.
type KafkaAccess struct {
	// Client is a super user's client.
	Client *kgo.Client
}

// Right is one ACL entry: an operation that is allowed on a named resource.
type Right struct {
	Operation kmsg.ACLOperation
	Resource  kmsg.ACLResourceType
	Name      string
	// Pattern says whether Name is the whole name or a prefix.
	Pattern kmsg.ACLResourcePatternType
}

// TopicRight returns the right to an operation on a topic.
func TopicRight(operation kmsg.ACLOperation, topic string) Right {
	return Right{operation, kmsg.ACLResourceTypeTopic, topic, kmsg.ACLResourcePatternTypeLiteral}
}

// GroupRight returns the right to an operation on a consumer group.
func GroupRight(operation kmsg.ACLOperation, group string) Right {
	return Right{operation, kmsg.ACLResourceTypeGroup, group, kmsg.ACLResourcePatternTypeLiteral}
}

// AsPrefix returns the same right to every resource whose name begins with r's.
func (r Right) AsPrefix() Right {
	r.Pattern = kmsg.ACLResourcePatternTypePrefixed
	return r
}

// SetPassword creates a SCRAM-SHA-512 user, or changes its password. The brokers learn of that a
// moment later. They apply changes in order, so they all have once a later Grant has returned.
func (a KafkaAccess) SetPassword(ctx context.Context, user, password string) error {
	altered, err := kadm.NewClient(a.Client).AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{
		{User: user, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: password},
	})
	if err = errors.Join(err, altered.Error()); err != nil {
		return fmt.Errorf("set the password of %s: %w", user, err)
	}
	return nil
}

// Grant gives the user the rights, and waits until every broker enforces that.
func (a KafkaAccess) Grant(ctx context.Context, user string, rights ...Right) error {
	request := kmsg.NewPtrCreateACLsRequest()
	for _, right := range rights {
		request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: right.Resource, ResourceName: right.Name, ResourcePatternType: right.Pattern,
			Principal: "User:" + user, Host: "*", Operation: right.Operation, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	response, err := request.RequestWith(ctx, a.Client)
	for i := 0; err == nil && i < len(rights); i++ {
		if err = kerr.ErrorForCode(response.Results[i].ErrorCode); err == nil {
			err = a.awaitRight(ctx, user, rights[i], true)
		}
	}
	if err != nil {
		return fmt.Errorf("grant %s %v: %w", user, rights, err)
	}
	return nil
}

// Revoke takes a right away from the user, and waits until every broker enforces that.
func (a KafkaAccess) Revoke(ctx context.Context, user string, right Right) error {
	request := kmsg.NewPtrDeleteACLsRequest()
	request.Filters = []kmsg.DeleteACLsRequestFilter{{
		ResourceType: right.Resource, ResourceName: &right.Name, ResourcePatternType: right.Pattern,
		Principal: new("User:" + user), Operation: right.Operation, PermissionType: kmsg.ACLPermissionTypeAllow,
	}}
	response, err := request.RequestWith(ctx, a.Client)
	if err == nil {
		err = kerr.ErrorForCode(response.Results[0].ErrorCode)
	}
	if err == nil {
		err = a.awaitRight(ctx, user, right, false)
	}
	if err != nil {
		return fmt.Errorf("revoke %v from %s: %w", right, user, err)
	}
	return nil
}

// awaitRight returns once each broker says that the user has the right, or that it has not.
func (a KafkaAccess) awaitRight(ctx context.Context, user string, right Right, granted bool) error {
	metadata, err := kadm.NewClient(a.Client).BrokerMetadata(ctx)
	if err != nil {
		return err
	}
	disagrees := func(id int32) bool {
		request := kmsg.DescribeACLsRequest{
			ResourceType: right.Resource, ResourceName: &right.Name, ResourcePatternType: right.Pattern,
			Principal: new("User:" + user), Operation: right.Operation, PermissionType: kmsg.ACLPermissionTypeAllow,
		}
		response, err := request.RequestWith(ctx, a.Client.Broker(int(id)))
		return err != nil || response.ErrorCode != 0 || len(response.Resources) > 0 != granted
	}
	for slices.ContainsFunc(metadata.Brokers.NodeIDs(), disagrees) {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
