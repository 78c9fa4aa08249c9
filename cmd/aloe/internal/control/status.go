package control

import (
	"context"
	"time"

	"github.com/aloestream/aloe/alo"
)

// Stream is what /streams and /healthz say of one stream.
type Stream struct {
	Name   string
	State  string
	Since  time.Time
	Paused bool
	Copies []Copy
	Verdict
}

// Verdict is a stream's health, with what it rests on.
type Verdict struct {
	Health   string
	Findings []Finding
	Omitted  int64 `json:"omitted_findings"`
}

// Copy is one of the copies of a stream that run in the process.
type Copy struct {
	Inputs []Totals
	Lanes  []Lane
}

// Totals count the messages of an input since the stream was started.
type Totals struct {
	Processed, Retried, Skipped, Moved int64
}

// Lane is a partition or a connection. Its place is that of its oldest unfinished element.
type Lane struct {
	Place
	Lag      *int64  // nil if unknown
	InFlight int64   `json:"in_flight"`
	Age      float64 `json:"age_seconds"`
}

// Finding is one thing that whoever is on call should know of a stream.
type Finding struct {
	Place
	Kind, Step, Policy, Error string
	Age                       float64 `json:"age_seconds"`
	Attempts, Count, Of       int64
}

// Place is a position in a topic. A broker without partitions has only the topic.
type Place struct {
	Topic     string `json:"topic,omitempty"`
	Partition *int32 `json:"partition,omitempty"`
	Offset    *int64 `json:"offset,omitempty"`
}

// Position returns the place with -1 for what it lacks.
func (p Place) Position() alo.Position {
	if p.Partition == nil || p.Offset == nil {
		return alo.Position{Topic: p.Topic, Partition: -1, Offset: -1}
	}
	return alo.Position{Topic: p.Topic, Partition: *p.Partition, Offset: *p.Offset}
}

// Streams returns the process's streams. It expects healthz beside them, as package service has it.
// If only health cannot be read, it returns the streams without their verdicts, and the error.
func (c *Client) Streams(ctx context.Context) ([]Stream, error) {
	streams, err := get[[]Stream](ctx, c.streams, c.Token)
	if err != nil {
		return nil, err
	}
	health, err := get[struct{ Streams []Stream }](ctx, c.streams.JoinPath("../healthz"), c.Token)
	for _, judged := range health.Streams {
		for i := range streams {
			if streams[i].Name == judged.Name {
				streams[i].Verdict = judged.Verdict
			}
		}
	}
	return streams, err
}
