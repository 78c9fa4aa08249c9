package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/dlq"
)

// topicPrefix marks an argument as a topic, whatever the working directory holds.
const topicPrefix = "kafka:"

// isPath reports whether an argument names a directory. No Kafka topic has such a name.
func isPath(arg string) bool {
	return arg == "." || arg == ".." || strings.ContainsAny(arg, "/"+string(filepath.Separator))
}

// open opens a queue with the flags' and the variables' settings, and also returns those.
func (c *connection) open(ctx context.Context, arg string) (*dlq.Queue, brokers, error) {
	config, err := c.resolve()
	if err != nil {
		return nil, config, err
	}
	registry, err := openRegistry(config.Registry)
	if err != nil {
		return nil, config, err
	}
	queue, err := openQueue(ctx, arg, config)
	if err == nil {
		queue.Registry = registry
	}
	return queue, config, err
}

// connect gives a replay the brokers that it may send to.
func (b brokers) connect(r *dlq.Replay) {
	r.Kafka, r.MQTT, r.RabbitMQ, r.SQS = b.Kafka, b.MQTT, b.RabbitMQ, b.SQS
}

// openQueue opens the topic or the directory that an argument names, and refuses one that could be either.
func openQueue(ctx context.Context, arg string, config brokers) (queue *dlq.Queue, err error) {
	topic, marked := strings.CutPrefix(arg, topicPrefix)
	switch {
	case !marked && isPath(arg):
		if queue, err = dlq.OpenDirectory(arg); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf(`there is no directory %s; if that is an MQTT topic, "aloe dlq drain" moves its letters to one`, arg)
		}
	case !marked && isDirectory(arg):
		return nil, fmt.Errorf("%q could be a topic or the directory here; write ./%[1]s or %s%[1]s", arg, topicPrefix)
	case len(config.Kafka.Brokers) == 0 && cmp.Or(config.MQTT.URL, config.RabbitMQ.URL, config.SQS.Region, config.SQS.Endpoint) != "":
		return nil, fmt.Errorf(`%q cannot be read in place on MQTT, RabbitMQ or SQS; "aloe dlq drain" moves its letters to a directory; `+
			"for a Kafka topic, give --brokers host:port", topic)
	case len(config.Kafka.Brokers) == 0:
		return nil, fmt.Errorf("for the topic %q, give --brokers host:port, or set ALOE_BROKERS; a directory is written with a slash, as ./%[1]s", topic)
	default:
		queue, err = dlq.Open(ctx, config.Kafka, topic)
	}
	if err != nil {
		return nil, runError{err}
	}
	return queue, nil
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// onlyDirectory accepts one argument, which must be written as a path.
func onlyDirectory(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return errors.New("name the dead-letter directory")
	case !isPath(args[0]):
		return fmt.Errorf("%s takes a directory, which is written with a slash, as ./%s", cmd.Name(), args[0])
	}
	return queueAnd(0)(cmd, args)
}

func completeDirectory(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveFilterDirs
}
