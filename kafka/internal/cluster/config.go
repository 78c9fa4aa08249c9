package cluster

import (
	"context"
	"errors"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

// Config has the settings of a topic, a group or a broker, by name.
type Config map[string]kmsg.DescribeConfigsResponseResourceConfig

// ReadConfig returns the named settings of a resource, or else all of them. The Config is nil only
// if the broker has not answered.
func ReadConfig(ctx context.Context, through kmsg.Requestor, kind kmsg.ConfigResourceType, name string, keys ...string) (Config, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: keys}}
	response, err := request.RequestWith(ctx, through)
	if err != nil {
		return nil, err
	}
	described := Config{}
	for _, resource := range response.Resources {
		for _, setting := range resource.Configs {
			described[setting.Name] = setting
		}
		err = kerr.ErrorForCode(resource.ErrorCode)
	}
	return described, err
}

var errNotSpread = errors.New("a broker does not have the new setting yet")

// SetConfig changes one setting of a resource, and waits until every broker that answers has it.
func SetConfig(ctx context.Context, client *kgo.Client, kind kmsg.ConfigResourceType, name, key, value string) error {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kind, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}}},
	}
	response, err := request.RequestWith(ctx, client)
	for i := 0; err == nil && i < len(response.Resources); i++ {
		err = kerr.ErrorForCode(response.Resources[i].ErrorCode)
	}
	if err != nil {
		return err
	}
	return wait.Persist(ctx, fault.Transient, func() error {
		for _, b := range client.DiscoveredBrokers() {
			if now, down := ReadConfig(ctx, b, kind, name, key); down == nil && Text(now[key].Value) != value {
				return errNotSpread
			}
		}
		return ctx.Err()
	})
}

// Inherited returns a group's setting as a number. If the group has no value, that is the broker's setting
// for all groups, which few clients may read. It returns 0 if there is neither.
func (c Config) Inherited(ctx context.Context, client *kgo.Client, anyBroker int32, key string) int {
	if c[key].Value == nil {
		key = "group." + key
		c, _ = ReadConfig(ctx, client, kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(anyBroker)), key)
	}
	n, _ := strconv.Atoi(Text(c[key].Value))
	return n
}
