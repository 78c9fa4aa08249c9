// Orders prices JSON orders from one Kafka topic into another. It retries the ones that fail
// and dead-letters the ones that are malformed or invalid. The job itself is in pricing.go.
//
//	go run ./examples/orders                                  # a demo on an embedded cluster
//	go run ./examples/orders -keep -port 9092                 # and leave that cluster up
//	go run ./examples/orders -ui                              # and show its dead letters in a browser
//	go run ./examples/orders -brokers localhost:9092          # the demo on your cluster
//	go run ./examples/orders -brokers localhost:9092 -worker  # only the job, until it is stopped
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/aloestream/aloe/examples/internal/demo"
	"github.com/aloestream/aloe/kafka"
)

type options struct {
	brokers      []string
	topic, group string
	port         int
	keep, worker bool
	ui           bool
}

type topics struct{ orders, priced, deadLetters string }

func main() {
	var o options
	flag.Func("brokers", "use the cluster at these comma-separated `addresses`, and not an embedded one", func(list string) error {
		o.brokers = strings.Split(strings.ReplaceAll(list, " ", ""), ",")
		return nil
	})
	flag.StringVar(&o.topic, "topic", "orders", "read the topic `name`, and write name.priced and name.dlq")
	flag.StringVar(&o.group, "group", "pricing", "the consumer group")
	flag.BoolVar(&o.keep, "keep", false, "keep the embedded cluster up after the demo, and print its address")
	flag.BoolVar(&o.ui, "ui", false, `keep pricing orders on the embedded cluster after the demo, and run "aloe ui" on the dead letters`)
	flag.IntVar(&o.port, "port", 0, "the embedded cluster's port (default: a free one)")
	flag.BoolVar(&o.worker, "worker", false, "write no orders and print no report: price what comes until SIGINT or SIGTERM")
	flag.Parse()
	demo.Main(o.run)
}

func (o options) run(ctx context.Context, out io.Writer) error {
	switch embedded := o.brokers == nil; {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	case embedded && o.worker:
		return errors.New("-worker needs -brokers")
	case !embedded && (o.keep || o.ui || o.port != 0):
		return errors.New("-keep, -ui and -port are for the embedded cluster, and do not go with -brokers")
	}

	t := topics{orders: o.topic, priced: o.topic + ".priced", deadLetters: o.topic + ".dlq"}
	from := kafka.Subscription{Group: o.group, Topics: []string{t.orders}}
	if o.worker {
		slog.SetLogLoggerLevel(slog.LevelInfo)
		return priceOrders(ctx, kafka.Config{Brokers: o.brokers}, from, t)
	}

	k, err := o.openCluster(t)
	if err != nil {
		return err
	}
	defer k.Close()
	if err := k.Produce(sampleOrders(t.orders)...); err != nil {
		return err
	}
	from.Bounded = true // end once the orders that are there now are done
	if err := priceOrders(ctx, k.Config, from, t); err != nil {
		return err
	}
	if o.ui {
		from.Bounded = false
		return showUI(ctx, out, k, from, t)
	}
	if err := report(out, k, t); err != nil {
		return err
	}
	if o.keep {
		fmt.Fprintf(out, "\nKafka is listening on %s. Press Ctrl-C to stop it.\n", k.Brokers()[0])
		<-ctx.Done()
	}
	return nil
}
