// Package kafkagroup shows where a consumer group stands, and moves one that has stopped. It is
// what "aloe group" runs.
//
// Kafka's own tools drop the metadata of a commit that they move, so the records that had finished
// beyond a stuck one are delivered again. This package keeps them finished.
//
// A change has two steps. [Group.PlanSeek] and [Group.PlanSkip] write nothing, and [Group.Apply]
// commits their plan. Each call gives up after 15 s. An error matches stream.ErrConfig if the
// group, a topic, a partition or an offset does not exist, or a right is missing.
package kafkagroup

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
)

// ErrRunning is the error for a change to a group that has members.
var ErrRunning = errors.New("the group is running")

// Group is a connection to the cluster of one consumer group. It never joins the group.
type Group struct {
	name    string
	options *cluster.Options
	client  *kgo.Client
}

// Open connects to the cluster of the named group. The caller must close the result.
func Open(ctx context.Context, config kafka.Config, name string) (*Group, error) {
	if name == "" {
		return nil, fault.ConfigError("the name of the group is empty")
	}
	config, err := config.Reach(ctx)
	if err != nil {
		return nil, err
	}
	all, err := config.ClientOptions()
	if err != nil {
		return nil, err
	}
	options, err := cluster.NewOptions(cluster.NewSeeds(nil, false, all), all)
	if err != nil {
		return nil, err
	}
	client, err := cluster.NewClient(options.Common)
	if err != nil {
		return nil, err
	}
	return &Group{name: name, options: options, client: client}, nil
}

// Close disconnects.
func (g *Group) Close() { g.client.Close() }

// call runs one of the group's methods within its time, and says whose fault its error is.
func call[T any](ctx context.Context, method func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	result, err := method(ctx)
	return result, new(fault.History).Mark(err)
}
