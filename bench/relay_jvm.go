package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// jvmWarmUp is the time after which a JVM begins no further warm-up run.
const jvmWarmUp = 20 * time.Second

// jvmPeer is a relay in Java. Its directory has Relay.java, and a pom.xml with the artifact that it is built on.
type jvmPeer struct{ name, title, dir, artifact string }

var (
	spring       = jvmPeer{name: "spring", title: "Spring Kafka", dir: "jvm/spring", artifact: "spring-kafka"}
	kafkaStreams = jvmPeer{name: "kafka-streams", title: "Kafka Streams", dir: "jvm/streams", artifact: "kafka-streams"}
)

// byJVM returns the contender that has the peer do w on a backlog of n records. One JVM does all its rounds.
func (w work) byJVM(peer jvmPeer, n int) contender {
	return contender{name: peer.name, n: n, stage: func(ctx context.Context, s *session, j job) (_ sample, err error) {
		if j.In, err = s.kafka.filled(ctx, input{w.shape, j.N}); err != nil {
			return sample{}, err
		}
		if s.jvms[peer.name] == nil {
			vm, err := peer.start(ctx, s, w)
			if err != nil {
				return sample{}, fmt.Errorf("start the relay on %s (needs Maven and a JDK, 17 or later): %w", peer.title, err)
			}
			s.jvms[peer.name] = vm
			if err := vm.warm(ctx, s, w, j); err != nil {
				return sample{}, err
			}
		}
		return w.verified(ctx, s.kafka, j, s.jvms[peer.name].run)
	}}
}

// build returns the directory of the relay's classes and jars.
func (p jvmPeer) build(ctx context.Context, s *session) (string, error) {
	built, pom := filepath.Join(s.dir, p.name), filepath.Join(p.dir, "pom.xml")
	if _, err := os.Stat(filepath.Join(built, "Relay.class")); err == nil {
		return built, nil
	}
	if _, err := output(program(ctx, "mvn", "--batch-mode", "--quiet", "--file", pom,
		"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", "-DoutputDirectory="+built)); err != nil {
		return "", err
	}
	s.versions[p.title], s.versions["Jackson"] = pomVersion(pom, p.artifact), pomVersion(pom, "jackson-databind")
	_, err := output(program(ctx, "javac", "-cp", classpath(built), "-d", built, "jvm/Harness.java", "jvm/Order.java", filepath.Join(p.dir, "Relay.java")))
	return built, err
}

func classpath(dir string) string { return dir + ":" + filepath.Join(dir, "*") }

// jvm is a peer's process. It is idle between jobs.
type jvm struct {
	cmd     *exec.Cmd
	jobs    io.Writer
	timings *json.Decoder
	log     *strings.Builder
}

func (p jvmPeer) start(ctx context.Context, s *session, w work) (*jvm, error) {
	built, err := p.build(ctx, s)
	if err != nil {
		return nil, err
	}
	heap := "512m"
	if w.keys >= million {
		heap = "2g"
	}
	cmd := program(context.WithoutCancel(ctx), "java", "-XX:+UseParallelGC", "-Xms"+heap, "-Xmx"+heap, "-XX:-UsePerfData",
		fmt.Sprint("-Djson=", w.format == formatJSON), fmt.Sprint("-DexactlyOnce=", w.exactlyOnce),
		fmt.Sprintf("-Dwindows=%d,%d,%d", windowSize.Milliseconds(), w.advance.Milliseconds(), windowGrace.Milliseconds()),
		"-Dorg.slf4j.simpleLogger.log.org.apache.kafka.streams.kstream.internals=error", // it warns of each late record
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Djava.io.tmpdir="+built, "-cp", classpath(built), "Relay")
	log := new(strings.Builder)
	if cmd.Stderr = log; s.verbose {
		cmd.Stderr = os.Stderr
	}
	jobs, inErr := cmd.StdinPipe()
	timings, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return nil, err
	}
	return &jvm{cmd, jobs, json.NewDecoder(timings), log}, cmd.Start()
}

// warm repeats the job until the compilers take less than a twentieth of its CPU time.
func (vm *jvm) warm(ctx context.Context, s *session, w work, j job) error {
	for until := time.Now().Add(s.shortened(jvmWarmUp)); time.Now().Before(until); {
		j.ID += "w"
		if got, err := w.verified(ctx, s.kafka, j, vm.run); err != nil || got.Compiling < got.CPU/20 {
			return err
		}
	}
	return nil
}

func (vm *jvm) run(ctx context.Context, j job) (r report, err error) {
	defer context.AfterFunc(ctx, func() { _ = vm.cmd.Process.Kill() })()
	if _, err = fmt.Fprintln(vm.jobs, j.Broker, j.ID, j.In, j.Out, strings.Trim(fmt.Sprint(j.Ends), "[]")); err == nil {
		err = vm.timings.Decode(&r.sample)
	}
	if err != nil {
		vm.close()
		return r, fmt.Errorf("java: %w\n%s", errors.Join(err, ctx.Err()), lastWords(vm.log.String()))
	}
	r.N, r.PeakRSS = j.N, peakRSS(vm.cmd.Process.Pid)
	return r, nil
}

// close may be called again.
func (vm *jvm) close() { _, _ = vm.cmd.Process.Kill(), vm.cmd.Wait() }
