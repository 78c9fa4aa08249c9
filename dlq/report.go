package dlq

import (
	"maps"
	"slices"
)

// maxRows bounds each list of a report. Further topics share one row, whose topic is [ManyTopics].
const maxRows = 1000

// ManyTopics stands in a [Report] for all the topics after the first 1,000.
const ManyTopics = "(other topics)"

// Report says what a replay did, or what a plan would do.
type Report struct {
	// Letters counts those that were confirmed, or would be sent.
	Letters      int64         `json:"letters"`
	Destinations []Destination `json:"destinations"`
	// Skipped are selected letters that could not be sent. They keep their states.
	Skipped []Skip `json:"skipped"`
	// Duplicates counts the letters that were closed without being sent, because another letter
	// of the same source message was.
	Duplicates int64 `json:"duplicates"`
	// Replayed and Dismissed count the letters that meet the rest of the filter, and were left
	// alone for their states.
	Replayed  int64 `json:"replayed"`
	Dismissed int64 `json:"dismissed"`
	// GroupsError says why a plan may lack some of the OtherGroups.
	GroupsError string `json:"groups_error,omitempty"`
}

// Destination counts the letters for one topic.
type Destination struct {
	System  string `json:"system"`
	Topic   string `json:"topic"`
	Letters int64  `json:"letters"`
	// Repartitioned counts those whose source partition is unknown or no longer exists, or whose
	// key or topic a file has corrected, so that their key picks one.
	Repartitioned int64 `json:"repartitioned"`
	// FailedGroups are the consumer groups that the letters say failed on them.
	FailedGroups []string `json:"failed_groups,omitempty"`
	// OtherGroups also read the topic, and so will see the messages again. Only a plan has them.
	OtherGroups []string `json:"other_groups,omitempty"`
}

// Skip counts the letters of one source that were not sent for one cause.
type Skip struct {
	Cause   Cause  `json:"cause"`
	Source  string `json:"source"`
	Letters int64  `json:"letters"`
	// Partition and Offset locate the first of them in the queue.
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
}

// Cause is why a letter was not sent.
type Cause string

// The causes of a [Skip].
const (
	UnknownSource Cause = "unknown-source" // it names no source; set Replay.To
	MissingTopic  Cause = "missing-topic"  // its source topic does not exist
	NeedsRabbitMQ Cause = "needs-rabbitmq" // it came from RabbitMQ; set Replay.RabbitMQ
	NeedsSQS      Cause = "needs-sqs"      // it came from SQS; set Replay.SQS
	NeedsMQTT     Cause = "needs-mqtt"     // it came from MQTT; set Replay.MQTT
	NeedsKafka    Cause = "needs-kafka"    // it came from Kafka, and is in a directory; set Replay.Kafka
	OtherSystem   Cause = "other-system"   // it came from a system that the tool cannot send to; set Replay.To
	ReplayCap     Cause = "replay-cap"     // it has been replayed Replay.MaxReplays times
)

// tally builds the rows of a report.
type tally struct {
	letters, duplicates, replayed, dismissed int64

	destinations map[[2]string]*Destination
	skips        map[[2]string]*Skip
}

func newTally() tally {
	return tally{destinations: map[[2]string]*Destination{}, skips: map[[2]string]*Skip{}}
}

func (t *tally) report() Report {
	return Report{
		Letters: t.letters, Destinations: sortedRows(t.destinations), Skipped: sortedRows(t.skips),
		Duplicates: t.duplicates, Replayed: t.replayed, Dismissed: t.dismissed,
	}
}

// row returns the row for a kind and a topic, which create makes if it is new.
func row[T any](rows map[[2]string]*T, kind, topic string, create func(topic string) *T) *T {
	key := [2]string{kind, topic}
	if rows[key] == nil && len(rows) >= maxRows {
		key[1] = ManyTopics
	}
	if rows[key] == nil {
		rows[key] = create(key[1])
	}
	return rows[key]
}

func (t *tally) sent(p *outgoing) {
	d := row(t.destinations, p.system, p.topic, func(topic string) *Destination { return &Destination{System: p.system, Topic: topic} })
	t.letters++
	d.Letters++
	if p.repartitioned {
		d.Repartitioned++
	}
	if g := p.letter.Group; g != "" && len(d.FailedGroups) < 100 && !slices.Contains(d.FailedGroups, g) {
		d.FailedGroups = append(d.FailedGroups, g)
	}
}

func (t *tally) skipped(l *Letter, cause Cause) {
	row(t.skips, string(cause), l.Source.Topic, func(topic string) *Skip {
		return &Skip{Cause: cause, Source: topic, Partition: l.Partition, Offset: l.Offset}
	}).Letters++
}

func sortedRows[T any](rows map[[2]string]*T) []T {
	sorted := make([]T, 0, len(rows))
	for _, key := range slices.SortedFunc(maps.Keys(rows), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		sorted = append(sorted, *rows[key])
	}
	return sorted
}
