package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
)

// Reach asks all of the brokers at once, and fails within 15 s unless one answers. If TLS or SASL
// is set up wrongly, its error says how, and wraps stream.ErrConfig.
//
// It returns a copy of c whose clients do not wait for the brokers that stayed silent. That is for
// a short-lived program with a client of its own: streams and senders do the same by themselves.
func (c Config) Reach(ctx context.Context) (Config, error) {
	all, err := c.ClientOptions()
	if err != nil {
		return c, err
	}
	responsive, err := cluster.NewSeeds(c.addresses(), c.encrypted(), all).Responsive(ctx)
	if err != nil {
		return c, new(fault.History).Mark(err)
	}
	c.Options = append(slices.Clip(c.Options), kgo.SeedBrokers(responsive...))
	return c, nil
}
