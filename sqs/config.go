package sqs

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/aloestream/aloe/stream/broker"
)

const system = "sqs"

// Config says how to reach SQS. One Config serves any number of receivers and senders. The zero Config
// takes its region and credentials from where every AWS program does: the AWS_ variables, the shared
// files, and the role of the container or the machine.
type Config struct {
	// Region is the queues' region, such as "eu-west-1". The default is the SDK's.
	Region string `env:"REGION"`
	// Endpoint is the URL of an emulator or a private endpoint. The default is the region's.
	Endpoint string `env:"ENDPOINT"`
	// Profile names a profile of the shared files. The default is the SDK's.
	Profile string `env:"PROFILE"`
	// AWS, if set, is used in place of the variables and the files, for credentials or an HTTP client
	// of your own. Region and Endpoint still take precedence. Its retry settings are not used.
	AWS *aws.Config `env:"-" json:"-"`

	// MaxRequests is how many requests of each kind may be in flight for a queue. The default is 16.
	MaxRequests int `env:"MAX_REQUESTS"`
	// ConnectTimeout bounds the search for credentials and for a queue, and what a poll may take
	// beyond its wait. The default is 10 s.
	ConnectTimeout time.Duration `env:"CONNECT_TIMEOUT"`
	// SendTimeout is how long a message is tried, through lost connections and throttling. Then it
	// fails with [ErrUnconfirmed]. The default is 30 s.
	SendTimeout time.Duration `env:"SEND_TIMEOUT"`
}

// resolve checks the configuration and gives it its defaults.
func (c Config) resolve() (Config, error) {
	u, err := url.Parse(c.Endpoint)
	switch {
	case c.Endpoint != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil):
		return c, configError("Config.Endpoint %q must be a URL such as https://host:port, without credentials", broker.Redact(c.Endpoint))
	case c.MaxRequests < 0 || c.ConnectTimeout < 0 || c.SendTimeout < 0:
		return c, configError("Config.MaxRequests, Config.ConnectTimeout and Config.SendTimeout must not be negative")
	case c.AWS != nil && c.Profile != "":
		return c, configError("Config.Profile has no effect when Config.AWS is set")
	}
	c.MaxRequests = cmp.Or(c.MaxRequests, 16)
	c.ConnectTimeout, c.SendTimeout = cmp.Or(c.ConnectTimeout, 10*time.Second), cmp.Or(c.SendTimeout, 30*time.Second)
	return c, nil
}

// client is the SDK's client, with what is known of the requests that it has made.
type client struct {
	Config
	sdk       *awssqs.Client
	server    string                    // the host name, for metrics and traces
	transport *http.Transport           // unused if the user has given an HTTP client
	refused   atomic.Pointer[time.Time] // since when SQS has refused the credentials, for a health check
	history   *broker.History[string]
}

// newClient makes no request. The client must be closed.
func newClient(config Config, past *broker.History[string]) (*client, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	var base aws.Config
	if config.AWS != nil {
		base = *config.AWS
	} else if base, err = awsconfig.LoadDefaultConfig(context.Background(),
		awsconfig.WithRegion(config.Region), awsconfig.WithSharedConfigProfile(config.Profile)); err != nil {
		return nil, configError("load the AWS settings: %w", err)
	}
	if config.Region = cmp.Or(config.Region, base.Region); config.Region == "" {
		return nil, configError("no region is set; set Config.Region or AWS_REGION")
	}
	c := &client{Config: config, history: past, server: "sqs." + config.Region + ".amazonaws.com", transport: new(http.Transport)}
	c.sdk = awssqs.NewFromConfig(base, c.configure)
	return c, nil
}

func (c *client) configure(o *awssqs.Options) {
	if o.Region = c.Region; c.Endpoint != "" {
		o.BaseEndpoint = &c.Endpoint
	}
	if u, err := url.Parse(aws.ToString(o.BaseEndpoint)); err == nil && u.Host != "" {
		c.server = u.Hostname()
	}
	// These attempts only get past a connection that has gone stale. The kit waits out anything longer.
	o.RetryMaxAttempts, o.Retryer = 0, retry.NewStandard(func(r *retry.StandardOptions) {
		r.MaxAttempts, r.MaxBackoff, r.RateLimiter = 3, 50*time.Millisecond, ratelimit.None
	})
	// The SDK's own client keeps only 10 idle connections, and cannot close them.
	if buildable, ok := o.HTTPClient.(*awshttp.BuildableClient); ok {
		c.transport = buildable.GetTransport()
		c.transport.MaxIdleConns, c.transport.MaxIdleConnsPerHost = 0, 4*c.MaxRequests
		o.HTTPClient = &http.Client{
			Transport:     c.transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
	}
}

func (c *client) close() { c.transport.CloseIdleConnections() }
