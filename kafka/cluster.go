package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// requestTimeout bounds a start-up check or a commit, retries included.
	requestTimeout = 15 * time.Second
	// topicPatience is how long a new topic may take to become known to every broker.
	topicPatience = 500 * time.Millisecond
	retryPause    = 100 * time.Millisecond
)

// ended is a context that has ended, for calls that are wanted only for how they begin.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func checkTopicName(name string) error {
	if !topicName.MatchString(name) {
		return configError("%.300q is not a topic name, which has 1 to 249 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

// reach fails promptly, with the cause, unless some broker answers.
func (o *options) reach(ctx context.Context, client *kgo.Client) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		return explain(fmt.Sprintf("cannot connect to %s", strings.Join(o.addresses, ", ")), err)
	}
	return nil
}

// explain says what failed.
func explain(what string, err error) error { return fmt.Errorf("kafka: %s: %w", what, err) }

func createsTopics(client *kgo.Client) bool {
	allowed, _ := client.OptValue(kgo.AllowAutoTopicCreation).(bool)
	return allowed
}

// describe returns the metadata of the named topics, or of all if names is nil. A topic that
// is still missing after patience is an error.
func describe(ctx context.Context, client *kgo.Client, names []string, patience time.Duration) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = createsTopics(client)
	request.IncludeTopicAuthorizedOperations = true
	for _, name := range names {
		if err := checkTopicName(name); err != nil {
			return nil, err
		}
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	for deadline := time.Now().Add(patience); ; {
		response, err := request.RequestWith(ctx, client)
		if err != nil {
			return nil, explain("describe the topics", err)
		}
		i := slices.IndexFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool {
			return t.ErrorCode != 0 && t.ErrorCode != kerr.LeaderNotAvailable.Code
		})
		if i < 0 || names == nil {
			return response, nil
		}
		name, err := text(response.Topics[i].Topic), kerr.ErrorForCode(response.Topics[i].ErrorCode)
		switch {
		case !errors.Is(err, kerr.UnknownTopicOrPartition):
			return nil, &topicError{explain(fmt.Sprintf("topic %q", name), err), name}
		case !time.Now().Before(deadline):
			return nil, &topicError{fmt.Errorf("kafka: topic %q %w (%w)", name, errMissingTopic, err), name}
		case !sleep(ctx.Done(), retryPause):
			return nil, ctx.Err()
		}
	}
}

// clusterOf identifies a cluster by its ID and its brokers. Neither is enough alone: test
// clusters share an ID, and brokers come and go.
func clusterOf(metadata *kmsg.MetadataResponse) string {
	parts := []string{"id=" + text(metadata.ClusterID)}
	for _, broker := range metadata.Brokers {
		parts = append(parts, net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))))
	}
	return strings.Join(parts, " ")
}

func sameCluster(a, b string) bool {
	as, bs := strings.Split(a, " "), strings.Split(b, " ")
	return as[0] == bs[0] && slices.ContainsFunc(as[1:], func(broker string) bool { return slices.Contains(bs, broker) })
}

// persist repeats f until it succeeds, fails in a way that again rejects, or ctx ends.
// It returns the last error that was not merely the end of ctx.
func persist(ctx context.Context, again func(error) bool, f func() error) error {
	var last error
	for pause := retryPause; ; pause = min(2*pause, time.Second) {
		err := f()
		if err != nil && ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		if last = err; err == nil || !again(err) || !sleep(ctx.Done(), pause) {
			return err
		}
	}
}

// sleep reports whether d passed before stop closed.
func sleep(stop <-chan struct{}, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-stop:
		return false
	}
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
