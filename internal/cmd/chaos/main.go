//go:build unix

// Chaos runs Aloe's workers against a three-node Apache Kafka through kills, freezes,
// rebalances, cut connections, faults of their output and fatal records, and checks what they wrote. It needs
// Java, and Maven the first time. It exits with 1 after a violation, a stall or a crash, and then
// keeps the logs. See docs/guarantees.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/aloestream/aloe/internal/chaos"
)

func main() {
	chaos.ServeWorker()

	// The delivery timeout is longer than a freeze or an isolation, which last up to two sessions.
	c := chaos.Config{Session: 6 * time.Second, Work: time.Millisecond, DeliveryTimeout: 15 * time.Second}
	flag.Uint64Var(&c.Seed, "seed", 0, "decides the input and the faults (default: a random one)")
	flag.IntVar(&c.Records, "records", 1_000_000, "the number of records")
	flag.IntVar(&c.Faults, "faults", 69, "the number of faults")
	flag.IntVar(&c.Fatal, "fatal", 3, "the number of records that kill their worker")
	flag.BoolVar(&c.KIP848, "kip848", false, "use a KIP-848 group in place of a classic one")
	flag.BoolVar(&c.ExactlyOnce, "exactly-once", false, "make the workers write in transactions, and fail on any duplicate or stale write")
	flag.BoolVar(&c.Windows, "windows", false, "also add the records up in windows, and check each sum; implies -exactly-once")
	flag.BoolVar(&c.Embedded, "embedded", false, "use the embedded cluster, which needs no Java and has no broker faults")
	flag.BoolVar(&c.EarlyAck, "early-ack", false, "make the workers ack before the work is done, to see the check fail")
	limit := flag.Duration("timeout", 45*time.Minute, "give up after this long")
	keep := flag.Bool("keep-logs", false, "keep the logs of a run that passes too")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if c.EarlyAck { // its records are acked before they could kill
		c.Fatal = 0
	}
	c.ExactlyOnce = c.ExactlyOnce || c.Windows
	if c.Seed == 0 {
		c.Seed = 1 + rand.Uint64N(1e9)
	}

	var err error
	if c.LogDir, err = os.MkdirTemp("", "aloe-chaos-"); err != nil {
		log.Fatal(err)
	}
	if err := run(c, *limit); err != nil {
		log.Fatalf("FAILED with -seed %d: %v\nThe logs are in %s", c.Seed, err, c.LogDir)
	}
	if *keep {
		fmt.Println("The logs are in", c.LogDir)
	} else {
		_ = os.RemoveAll(c.LogDir)
	}
}

func run(c chaos.Config, limit time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not finished after -timeout %v", limit))
	defer cancel()
	file, err := os.Create(filepath.Join(c.LogDir, "run.log"))
	if err != nil {
		return err
	}
	defer file.Close()
	out := io.MultiWriter(os.Stdout, file)
	c.Log = log.New(out, "", log.Ltime)

	began := time.Now()
	c.Log.Printf("starting with -seed %d -records %d -faults %d -fatal %d -kip848=%t -exactly-once=%t -windows=%t",
		c.Seed, c.Records, c.Faults, c.Fatal, c.KIP848, c.ExactlyOnce, c.Windows)
	result, err := chaos.Run(ctx, c)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\n%d faults in %v\n", c.Faults, time.Since(began).Round(time.Second))
	for _, kind := range slices.Sorted(maps.Keys(result.Faults)) {
		fmt.Fprintf(out, "%9d  %s\n", result.Faults[kind], kind)
	}
	fmt.Fprintf(out, "%9d  workers killed by fatal records\n", result.Deaths)
	fmt.Fprint(out, result.Report)
	if c.Windows {
		fmt.Fprint(out, result.Sums)
	}
	if n := result.Violations() + result.StaleKeys + result.Sums.Violations(); n > 0 {
		return fmt.Errorf("%d violations", n)
	}
	fmt.Fprintln(out, "PASSED with -seed", c.Seed)
	return nil
}
