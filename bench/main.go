// Command bench times Aloe beside its peers, checks the output of every run, and writes the
// figures into docs/benchmarks.md, which also describes the method. It runs on Linux, from
// this directory.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"time"
)

type options struct {
	cases, contenders, brokers *regexp.Regexp
	rounds                     int
	scale                      float64
	verbose                    bool
	profile                    string
}

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := dispatch(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// dispatch plays the part that the process was started for.
func dispatch(ctx context.Context) error {
	if encoded, ok := os.LookupEnv(jobEnv); ok {
		return runJob(ctx, encoded)
	}
	if heap, ok := os.LookupEnv(kfakeEnv); ok {
		return serveKfake(heap)
	}
	return command(ctx)
}

func command(ctx context.Context) error {
	o := options{cases: new(regexp.Regexp), contenders: new(regexp.Regexp), brokers: new(regexp.Regexp)}
	everything := regexp.MustCompile("")
	flag.TextVar(o.cases, "cases", everything, "run the cases that match this `regexp`")
	flag.TextVar(o.contenders, "contenders", everything, "run the contenders that match this `regexp`")
	flag.TextVar(o.brokers, "broker", everything, "run on the brokers that match this `regexp`: apache, kfake, mosquitto, rabbitmq, elasticmq, none")
	flag.IntVar(&o.rounds, "rounds", 3, "how often each contender runs")
	flag.Float64Var(&o.scale, "scale", 1, "multiply the number of messages by this")
	flag.StringVar(&o.profile, "profile", "", "write CPU and allocation profiles of the last round into this `directory`")
	flag.BoolVar(&o.verbose, "v", false, "show what the contenders log")
	merge := flag.Bool("merge", false, "replace the cases that were run in the saved report")
	list := flag.Bool("list", false, "list the cases, their brokers and their contenders")
	redraw := flag.Bool("redraw", false, "write the page and the chart from the saved results, and run nothing")
	flag.Parse()
	whole := flag.NFlag() == 0

	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: select with -cases", flag.Arg(0))
	case o.rounds < 1 || !(o.scale > 0):
		return errors.New("-rounds and -scale must be positive")
	case *merge && (o.contenders.String() != "" || o.profile != ""):
		return errors.New("-merge takes whole, unprofiled cases, so that each ratio comes from one run: leave out -contenders and -profile")
	case *list:
		printCatalog()
		return nil
	case *redraw:
		return mergeIntoReport(results{})
	}

	began := time.Now()
	measured, err := measure(ctx, o)
	if len(measured.Heats) == 0 || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	fmt.Print("\n", targetTable(measured), "\n", caseTables(measured))
	log.Printf("Took %v.", time.Since(began).Round(time.Second))
	switch {
	case whole:
		return errors.Join(err, writeReport(measured))
	case *merge:
		return errors.Join(err, mergeIntoReport(measured))
	}
	return err
}

func printCatalog() {
	for _, c := range catalog() {
		var names []string
		for _, contender := range c.contenders {
			names = append(names, contender.name)
		}
		fmt.Printf("%-20s %-16s %s\n", c.name, fmt.Sprint(c.brokers), strings.Join(names, " "))
	}
}
