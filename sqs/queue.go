package sqs

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/aloestream/aloe/stream/broker"
)

const (
	maxEntries = 10      // of a request
	maxBytes   = 1 << 20 // of a message, and of a request
)

// queueAddress matches a name, a URL or an ARN. Its groups are the region and the account of an ARN, and the name.
var queueAddress = regexp.MustCompile(`^(?:https?://[^\s@?#]+/|arn:[\w-]+:sqs:([\w-]+):(\d+):)?([\w-]{1,80}|[\w-]{1,75}\.fifo)$`)

// queue is what SQS has said about a queue.
type queue struct {
	name, url string
	cluster   string // its ARN without the name
	fifo      bool
	// deduplicates is set if the queue drops a message whose body it has just seen, unless that has an ID of its own.
	deduplicates bool
	maxBytes     int
	maxReceives  int // of its redrive policy, or 0
	visible      int64
}

// nameOf returns the name in a queue's address.
func nameOf(address string) string { return address[strings.LastIndexAny(address, "/:")+1:] }

// checkCredentials fails if the SDK finds none, which no request would say as clearly.
func (c *client) checkCredentials(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.ConnectTimeout)
	defer cancel()
	provider := c.sdk.Options().Credentials
	if provider == nil {
		return nil
	}
	if _, err := provider.Retrieve(ctx); err != nil {
		return broker.Denied(fmt.Errorf("sqs: find AWS credentials: %w", err), c.history.Last("credentials"))
	}
	c.history.Worked("credentials")
	return nil
}

// find looks a queue up by its name, its URL or its ARN.
func (c *client) find(ctx context.Context, address string) (queue, error) {
	parts := queueAddress.FindStringSubmatch(address)
	switch {
	case parts == nil:
		return queue{}, configError("%.200q is not the name, the URL or the ARN of a queue", broker.Redact(address))
	case parts[1] != "" && parts[1] != c.Region:
		return queue{}, configError("the queue %s is not in the region %s; set Config.Region", address, c.Region)
	}
	if err := c.checkCredentials(ctx); err != nil {
		return queue{}, err
	}
	q := queue{name: parts[3], url: address, fifo: strings.HasSuffix(address, ".fifo")}
	if !strings.Contains(address, "://") {
		ctx, cancel := context.WithTimeout(ctx, c.ConnectTimeout)
		defer cancel()
		found, err := c.sdk.GetQueueUrl(ctx, &awssqs.GetQueueUrlInput{QueueName: &q.name, QueueOwnerAWSAccountId: optional(parts[2])})
		if err = c.judge("GetQueueUrl", q.name, err); err != nil {
			return q, err
		}
		q.url = aws.ToString(found.QueueUrl)
	}
	return c.describe(ctx, q)
}

// describe returns q with its present attributes.
func (c *client) describe(ctx context.Context, q queue) (queue, error) {
	ctx, cancel := context.WithTimeout(ctx, c.ConnectTimeout)
	defer cancel()
	out, err := c.sdk.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{QueueUrl: &q.url, AttributeNames: []types.QueueAttributeName{"All"}})
	if err = c.judge("GetQueueAttributes", q.name, err); err != nil {
		return q, err
	}
	var redrive struct{ MaxReceiveCount json.Number } // SQS gives a number or a string, as it was set
	_ = json.Unmarshal([]byte(out.Attributes["RedrivePolicy"]), &redrive)
	q.maxReceives, q.visible = number(redrive.MaxReceiveCount.String()), int64(number(out.Attributes["ApproximateNumberOfMessages"]))
	q.maxBytes = cmp.Or(number(out.Attributes["MaximumMessageSize"]), maxBytes)
	q.cluster, q.deduplicates = strings.TrimSuffix(out.Attributes["QueueArn"], ":"+q.name), out.Attributes["ContentBasedDeduplication"] == "true"
	return q, nil
}

// number returns 0 for an attribute that is absent.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
