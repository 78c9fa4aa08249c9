// Command bench times Aloe beside its peers, checks the output of every run, and writes the
// figures into README.md and docs/benchmarks.md, which also describes the method. It runs
// on Linux, from this directory.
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
	"slices"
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
	return command(ctx)
}

func command(ctx context.Context) error {
	o := options{cases: new(regexp.Regexp), contenders: new(regexp.Regexp), brokers: new(regexp.Regexp)}
	everything := regexp.MustCompile("")
	flag.TextVar(o.cases, "cases", everything, "run the cases that match this `regexp`")
	flag.TextVar(o.contenders, "contenders", everything, "run the contenders that match this `regexp`")
	flag.TextVar(o.brokers, "broker", everything, "run on the brokers that match this `regexp`: apache, mosquitto, rabbitmq, elasticmq, none")
	flag.IntVar(&o.rounds, "rounds", 0, "how often each contender runs; by default, until its figures are precise or the case's time is spent")
	flag.Float64Var(&o.scale, "scale", 1, "multiply the number of messages by this")
	flag.StringVar(&o.profile, "profile", "", "write CPU and allocation profiles of the last round into this `directory`")
	flag.BoolVar(&o.verbose, "v", false, "show what the contenders log")
	merge := flag.Bool("merge", false, "replace the cases that were run in the saved report")
	list := flag.Bool("list", false, "list the cases, their brokers and their contenders")
	redraw := flag.Bool("redraw", false, "write the pages and the chart from the saved results, and run nothing")
	flag.Parse()

	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: select with -cases", flag.Arg(0))
	case o.rounds < 0 || !(o.scale > 0):
		return errors.New("-rounds and -scale must be positive")
	case *merge && (o.contenders.String() != "" || o.profile != ""):
		return errors.New("-merge takes whole, unprofiled cases, so that each ratio comes from one run: leave out -contenders and -profile")
	case *list:
		printCatalog()
		return nil
	case *redraw:
		saved, err := loadResults()
		if err != nil {
			return err
		}
		return publish(saved)
	case o.profile != "":
		if err := os.MkdirAll(o.profile, 0o755); err != nil {
			return err
		}
	}

	save := func(results) error { return nil }
	if *merge {
		save = publishMerged
	} else if flag.NFlag() == 0 {
		save = publish
	}
	began := time.Now()
	measured, err := measure(ctx, o, save)
	if len(measured.Heats) > 0 {
		taken := slices.DeleteFunc(findings(measured), func(f finding) bool { return f.verdict == unmeasured })
		fmt.Print("\n", caseTables(measured), findingTable(taken), "\n")
		log.Printf("Took %v.", time.Since(began).Round(time.Second))
	}
	return err
}

func publishMerged(newer results) error {
	all, err := loadResults()
	if err == nil {
		all, err = all.merged(newer)
	}
	if err != nil {
		return err
	}
	return publish(all)
}

func printCatalog() {
	for _, c := range catalog() {
		var names []string
		for _, contender := range c.contenders {
			names = append(names, contender.name)
		}
		fmt.Printf("%-20s %-10s %s\n", c.name, c.broker.name, strings.Join(names, " "))
	}
}
