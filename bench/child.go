package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
)

// jobEnv holds the job of a child process, as JSON.
const jobEnv = "ALOE_BENCH_JOB"

// job tells a child process what to run.
type job struct {
	Case, Contender string
	N               int
	// ID is unique to the run. It names the consumer group or the MQTT session.
	ID            string
	Broker        string
	In, Out, Dead string
	// Ends has the number of records in each partition of In.
	Ends []int64
	// Tool is the program of a contender that is not in this binary.
	Tool string
	// Profile is the start of the names of the profiles to write, if any.
	Profile string

	verbose bool
}

// report is a child's answer.
type report struct {
	sample
	// Output is what reached the end of a pipeline that writes to no broker.
	Output tally
}

// program returns a command that cannot outlive this process.
func program(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// output returns a command's standard output, or an error with the end of what it printed.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	if cmd.Stderr == nil {
		cmd.Stderr = &stderr
	}
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd.Args[0], err, lastWords(string(stdout)+stderr.String()))
	}
	return stdout, nil
}

func lastWords(printed string) string { return strings.TrimSpace(printed[max(0, len(printed)-3000):]) }

// spawn runs the job in a new process.
func spawn(ctx context.Context, j job) (r report, err error) {
	encoded, err := json.Marshal(j)
	if err != nil {
		return r, err
	}
	child := program(ctx, "/proc/self/exe")
	child.Env = append(os.Environ(), jobEnv+"="+string(encoded))
	if j.verbose {
		child.Stderr = os.Stderr
	}
	answer, err := output(child)
	if err != nil {
		return r, errors.Join(err, ctx.Err())
	}
	return r, json.Unmarshal(answer, &r)
}

// spawnFor is spawn for a child that reports its own output, which must be want.
func spawnFor(ctx context.Context, j job, want tally) (sample, error) {
	r, err := spawn(ctx, j)
	if err != nil {
		return sample{}, err
	}
	return r.sample, want.check("the output", r.Output)
}

// runJob is the main function of a child.
func runJob(ctx context.Context, encoded string) error {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		return err
	}
	for _, c := range catalog() {
		for _, who := range c.contenders {
			if c.name != j.Case || who.name != j.Contender {
				continue
			}
			m := newMeter(j)
			if err := profiled(j.Profile, func() error { return who.run(ctx, j, m) }); err != nil {
				return err
			}
			if m.Wall <= 0 {
				return errors.New("the contender did not run its clock")
			}
			return json.NewEncoder(os.Stdout).Encode(m.report)
		}
	}
	return fmt.Errorf("case %q has no contender %q", j.Case, j.Contender)
}

func profiled(prefix string, f func() error) error {
	if prefix == "" {
		return f()
	}
	var cpuProfile, allocProfile bytes.Buffer
	if err := pprof.StartCPUProfile(&cpuProfile); err != nil {
		return err
	}
	err := f()
	pprof.StopCPUProfile()
	runtime.GC() // the allocation profile is as of the last collection
	return errors.Join(err, pprof.Lookup("allocs").WriteTo(&allocProfile, 0),
		os.WriteFile(prefix+".cpu.prof", cpuProfile.Bytes(), 0o644),
		os.WriteFile(prefix+".alloc.prof", allocProfile.Bytes(), 0o644))
}
