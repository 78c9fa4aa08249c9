package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/sqs"
)

func (t *tool) drain() *cobra.Command {
	var (
		session  dlq.Session
		queue    string
		sqsQueue string
		maxBytes int64
	)
	cmd := &cobra.Command{
		Use:   "drain DIRECTORY",
		Short: "Move the dead letters that wait in an MQTT session or a queue to a directory",
		Long: `Move the messages that wait in an MQTT session, or a RabbitMQ or SQS queue, to a
dead-letter directory. Each is acked only once it is on the disk. The command
ends when no more come, and leaves the session or the queue in place.

Failure headers stay as they are. A message that RabbitMQ has dead-lettered by
itself gets them from its x-death header, and one that an SQS redrive policy has
moved gets the queue that it came from.

On MQTT it connects as the session's client, and so disconnects any other that does.`,
		Example: `  aloe dlq drain ./dead-letters --mqtt-url mqtt://localhost:1883 --session dead-letters
  aloe dlq drain ./dead-letters --rabbitmq-url amqp://localhost:5672 --queue orders.dlq
  aloe dlq drain ./dead-letters --sqs-region eu-west-1 --sqs-queue orders-dlq`,
		Args:              onlyDirectory,
		ValidArgsFunction: completeDirectory,
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := t.connection.resolve()
			if err != nil {
				return err
			}
			var (
				moved int64
				where string
				to    = directory.New(args[0], directory.WithMaxBytes(maxBytes))
			)
			switch {
			case queue != "" && config.RabbitMQ.URL == "":
				return errors.New("--queue is for RabbitMQ: give --rabbitmq-url, or set ALOE_RABBITMQ_URL; for SQS, give --sqs-queue")
			case queue != "":
				where = fmt.Sprintf("in the queue %q", queue)
				moved, err = dlq.DrainRabbitMQ(cmd.Context(), dlq.RabbitMQQueue{Broker: config.RabbitMQ, Name: queue, Idle: session.Idle}, to)
			case sqsQueue != "" && config.SQS == sqs.Config{}:
				return errors.New("give --sqs-region, or set ALOE_SQS_REGION")
			case sqsQueue != "":
				where = fmt.Sprintf("in the queue %q", sqsQueue)
				moved, err = dlq.DrainSQS(cmd.Context(), dlq.SQSQueue{Broker: config.SQS, Name: sqsQueue, Idle: session.Idle}, to)
			case config.MQTT.URL == "":
				return errors.New("give --mqtt-url, or set ALOE_MQTT_URL")
			default:
				config.MQTT.ClientID, where = session.Broker.ClientID, fmt.Sprintf("for the client ID %q", session.Broker.ClientID)
				session.Broker = config.MQTT
				moved, err = dlq.Drain(cmd.Context(), session, to)
			}
			switch out := cmd.OutOrStdout(); {
			case err != nil && moved == 0:
			case t.json:
				err = cmp.Or(err, writeJSON(out, struct {
					Complete bool  `json:"complete"`
					Letters  int64 `json:"letters"`
				}{err == nil, moved}))
			case moved == 0:
				fmt.Fprintf(out, "Nothing was waiting %s.\n", where)
			default:
				fmt.Fprintf(out, "Moved %s to %s\n", letters(moved), escape(args[0]))
			}
			if err != nil {
				return runError{err}
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.Func("session", "the client `ID` of the session", setText(&session.Broker.ClientID))
	f.Func("queue", "the `name` of the RabbitMQ queue", setText(&queue))
	f.Func("sqs-queue", "the `name`, URL or ARN of the SQS queue", setText(&sqsQueue))
	session.Idle = dlq.DefaultIdle
	f.Var((*duration)(&session.Idle), "idle", "take the session or the queue for empty after this `time` without a message")
	f.Int64Var(&maxBytes, "max-bytes", directory.DefaultMaxBytes, "stop if the directory would grow past `n` bytes")
	t.connection.addMQTTFlags(cmd)
	t.connection.addRabbitMQFlags(cmd)
	t.connection.addSQSFlags(cmd)
	cmd.MarkFlagsOneRequired("session", "queue", "sqs-queue")
	cmd.MarkFlagsMutuallyExclusive("session", "queue", "sqs-queue")
	return cmd
}
