package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// jvmPeer is a relay in Java. Its directory has Relay.java, and a pom.xml with the artifact that it is built on.
type jvmPeer struct{ name, title, dir, artifact string }

var (
	spring       = jvmPeer{name: "spring", title: "Spring Kafka", dir: "jvm/spring", artifact: "spring-kafka"}
	kafkaStreams = jvmPeer{name: "kafka-streams", title: "Kafka Streams", dir: "jvm/streams", artifact: "kafka-streams"}
)

// byJVM returns the contender that has the peer do w on a backlog of n records.
func (w work) byJVM(peer jvmPeer, n int) contender {
	stage := func(ctx context.Context, s *session, j job) (_ sample, err error) {
		if j.Tool, err = peer.build(ctx, s); err != nil {
			return sample{}, fmt.Errorf("build the relay on %s (needs Maven and a JDK, 17 or later): %w", peer.title, err)
		}
		if j.Scratch, err = s.kafka.newTopic(ctx, w.partitions); err != nil {
			return sample{}, err
		}
		defer func() { err = errors.Join(err, s.kafka.drop(ctx, j.Scratch)) }()
		return w.backlog(ctx, s, j)
	}
	return contender{name: peer.name, n: n, stage: stage, run: w.runJVM}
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
	s.versions[p.title] = pomVersion(pom, p.artifact)
	s.versions["Java"] = programVersion(ctx, "java", "-version")
	_, err := output(program(ctx, "javac", "-cp", classpath(built), "-d", built, "jvm/Harness.java", filepath.Join(p.dir, "Relay.java")))
	return built, err
}

func classpath(dir string) string { return dir + ":" + filepath.Join(dir, "*") }

func (w work) runJVM(ctx context.Context, j job, m *meter) error {
	var ends []string
	for _, end := range j.Ends {
		ends = append(ends, strconv.FormatInt(end, 10))
	}
	heap := "512m"
	if w.keys >= million {
		heap = "2g"
	}
	java := program(ctx, "java", "-XX:+UseParallelGC", "-Xms"+heap, "-Xmx"+heap, "-XX:-UsePerfData",
		fmt.Sprintf("-Dwindows=%d,%d,%d", windowSize.Milliseconds(), w.advance.Milliseconds(), windowGrace.Milliseconds()),
		"-Dorg.slf4j.simpleLogger.log.org.apache.kafka.streams.kstream.internals=error", // it warns of each late record
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Djava.io.tmpdir="+j.Tool, "-cp", classpath(j.Tool),
		"Relay", j.Broker, j.ID, j.In, j.Out, j.Scratch, strings.Join(ends, ","))
	timing, err := output(java)
	if err != nil {
		return err
	}
	m.PeakRSS = peakRSSOf(java.ProcessState)
	return json.Unmarshal(timing, &m.sample)
}
