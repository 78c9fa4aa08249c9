package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloestream/aloe/examples/internal/demo"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/service"
)

// showUI runs "aloe ui" on the dead letters until ctx ends. Meanwhile the job runs as a service and
// orders keep coming, so that a replayed letter is priced or dies again, and there is a stream to pause.
func showUI(ctx context.Context, out io.Writer, k *demo.Kafka, from kafka.Subscription, t topics) error {
	dir, err := os.MkdirTemp("", "aloe")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	build := exec.CommandContext(ctx, "go", "build", "-o", dir, "github.com/aloestream/aloe/cmd/aloe")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the command aloe: %w\n%s", err, output)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	token := rand.Text()

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error {
		job := func(context.Context, kafka.Config, *stream.Setup) (stream.Pipeline, error) {
			return pricing(k.Config, k.Sender, from, t), nil
		}
		return service.Run(running, listener, service.Config{ControlToken: token}, stream.Define(from.Group, k.Config, job))
	})
	group.Go(func() error { return placeOrders(running, k, t.orders) })
	group.Go(func() error {
		ui := exec.CommandContext(running, filepath.Join(dir, "aloe"), "ui", t.deadLetters,
			"--brokers", strings.Join(k.Brokers(), ","), "--service", "http://"+listener.Addr().String())
		// The user's own ALOE_ variables are for another cluster.
		ui.Env, ui.Stdout, ui.Stderr = []string{"ALOE_CONTROL_TOKEN=" + token}, out, os.Stderr
		return ui.Run()
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// placeOrders places five more orders a second until ctx ends.
func placeOrders(ctx context.Context, k *demo.Kafka, topic string) error {
	for n, tick := sampleSize+1, time.Tick(200*time.Millisecond); ; n++ {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
			if err := k.Sender.SendRecord(ctx, sampleOrder(topic, n)); err != nil {
				return err
			}
		}
	}
}
