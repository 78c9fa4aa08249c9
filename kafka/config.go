package kafka

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
)

// Config says how to reach a cluster. Printing it, logging it or writing it as JSON shows no secret.
type Config struct {
	// Brokers are the host:port addresses of some of the cluster's brokers. Required. An item may
	// list several, with commas or spaces between them. An address may begin with PLAINTEXT://,
	// SSL://, SASL_PLAINTEXT:// or SASL_SSL://. The two with SSL turn TLS on, and a scheme that
	// contradicts TLS or SASL is refused.
	Brokers []string `env:"BROKERS"`
	// TLS is off by default.
	TLS TLS `envPrefix:"TLS_"`
	// SASL is off by default.
	SASL SASL `envPrefix:"SASL_"`
	// ConnectTimeout bounds one attempt to connect, with its TLS handshake. The default is 5 s.
	ConnectTimeout time.Duration `env:"CONNECT_TIMEOUT"`
	// SendTimeout is how long a send may wait for its confirmation, through reconnections.
	// Then it fails with [ErrUnconfirmed]. The default is 2 min.
	SendTimeout time.Duration `env:"SEND_TIMEOUT"`
	// Partitioner says how a sender turns a key into a partition. The default is [Murmur2].
	Partitioner Partitioner `env:"PARTITIONER"`
	// Options go to franz-go after Aloe's defaults, and so override them. One that would
	// break the guarantee, or that a field of [Subscription] stands for, is refused by name.
	Options []kgo.Opt `env:"-" json:"-"`
}

// ClientOptions returns the options of a plain franz-go client of the cluster: the brokers,
// the timeouts, the partitioner, TLS, SASL and then Options. Its errors wrap [stream.ErrConfig].
func (c Config) ClientOptions() ([]kgo.Opt, error) {
	brokers, err := c.seeds()
	if err != nil {
		return nil, err
	}
	if slices.Contains(c.Options, nil) {
		return nil, fault.ConfigError("Config.Options holds a nil option")
	}
	if c.ConnectTimeout < 0 || c.SendTimeout < 0 {
		return nil, fault.ConfigError("Config.ConnectTimeout and Config.SendTimeout must not be negative")
	}
	basics := []kgo.Opt{kgo.SeedBrokers(brokers...)}
	if c.ConnectTimeout > 0 {
		basics = append(basics, kgo.DialTimeout(c.ConnectTimeout))
	}
	if c.SendTimeout > 0 {
		basics = append(basics, kgo.RecordDeliveryTimeout(c.SendTimeout))
	}
	encryption, err := c.tlsOptions()
	if err != nil {
		return nil, err
	}
	authentication, err := c.SASL.options()
	if err != nil {
		return nil, err
	}
	partitioner, err := c.Partitioner.options()
	if err != nil {
		return nil, err
	}
	return slices.Concat(basics, partitioner, encryption, authentication, c.Options), nil
}

func (c Config) check() (*cluster.Options, error) {
	all, err := c.ClientOptions()
	if err != nil {
		return nil, err
	}
	return cluster.NewOptions(cluster.NewSeeds(c.addresses(), c.encrypted(), all), all)
}

// String describes the configuration without its secrets.
func (c Config) String() string {
	return fmt.Sprintf("{brokers %v, TLS %t, SASL %v, %d options}", c.addresses(), c.encrypted(), c.SASL, len(c.Options))
}

// GoString is String, for the %#v verb.
func (c Config) GoString() string { return "kafka.Config" + c.String() }

// LogValue implements [slog.LogValuer], without the secrets.
func (c Config) LogValue() slog.Value {
	return slog.GroupValue(slog.Any("brokers", c.addresses()), slog.Bool("tls", c.encrypted()), slog.Any("sasl", c.SASL))
}

// MarshalJSON leaves out the credentials, also those written into an address or a file's name.
func (c Config) MarshalJSON() ([]byte, error) {
	type plain Config
	c.Brokers, c.SASL.Username = c.addresses(), ""
	return json.Marshal(plain(c))
}
