package dlq

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// This file reads the replay progress of version 1, which was kept for each selection: a queue, a
// filter, a destination and a file. Nothing writes it any more.

const (
	// groupPrefix begins the name of every consumer group that holds progress.
	groupPrefix = "aloe-replay-"
	// maxWindows is how many windows were kept. The first of so many may have been widened.
	maxWindows = 8
)

// storedProgress reads one selection's progress in each partition that has any.
type storedProgress func(context.Context) (map[int32]progress, error)

// progress is what a selection has done in one partition. Every selected letter before Next has
// been sent, apart from the exceptions in its other fields.
type progress struct {
	Next    int64 `json:"offset"`
	Version int   `json:"aloe_replay"`
	// Held has, for each class of letters that was skipped, the offset from which it is unsent.
	Held map[string]int64 `json:"held"`
	// Young says that from its offset on, letters at or after its time were too new for a relative Until.
	Young *mark `json:"young"`
	// Windows have the time that a relative Since meant, for the letters before each offset.
	Windows []mark `json:"windows"`
}

type mark struct {
	Offset int64 `json:"offset"`
	Millis int64 `json:"time"`
}

func parseProgress(text []byte) (p progress, _ error) {
	if err := json.Unmarshal(text, &p); err != nil || p.Version != 1 {
		return p, configError("it is not replay progress of version 1; delete it")
	}
	return p, nil
}

// passed reports whether the replays have got past l, without skipping it.
func (p progress) passed(l *Letter, offset int64) bool {
	if offset >= p.Next || len(p.Held) == 0 {
		return offset < p.Next
	}
	topic := ""
	if l.Source.System == systemKafka {
		topic = clip(l.Source.Topic, 250)
	}
	from, held := p.Held[fmt.Sprintf("%s:%s:%d", clip(l.Source.System, 50), topic, l.Replays)]
	return !held || offset < from
}

// selection is what the progress was kept for. Its hash and its way of matching are those of
// version 1, and must not follow [Filter]: a letter that it did not select then was not sent.
type selection struct {
	Topic         string  `json:"topic"`
	Reason        string  `json:"reason,omitempty"`
	Error         string  `json:"error,omitempty"`
	Source        string  `json:"source,omitempty"`
	UnknownSource bool    `json:"unknown_source,omitempty"`
	Key           []byte  `json:"key,omitzero"`
	Since         string  `json:"since,omitempty"`
	Until         string  `json:"until,omitempty"`
	Partitions    []int32 `json:"partitions,omitempty"`
	FromOffset    int64   `json:"from_offset,omitempty"`
	BeforeOffset  int64   `json:"before_offset,omitempty"`
	To            string  `json:"to,omitempty"`
	File          string  `json:"file,omitempty"`
	ToMQTT        string  `json:"to_mqtt,omitempty"`
	Value         string  `json:"value,omitempty"`

	since, until Moment
}

// newSelection returns the selection of a replay from a topic, or from a directory if that is "".
func newSelection(topic string, r Replay) *selection {
	f := r.Filter
	s := &selection{
		topic, strings.ToLower(f.Reason), strings.ToLower(f.Error), f.Source, f.UnknownSource, f.Key, f.Since.canonical(), f.Until.canonical(),
		slices.Compact(slices.Sorted(slices.Values(f.Partitions))), f.FromOffset, f.BeforeOffset, r.To, "", r.ToMQTT, strings.ToLower(f.Value),
		f.Since, f.Until,
	}
	if r.From != nil {
		s.File = r.From.digest()
	}
	return s
}

func (s *selection) hash() string {
	sum := sha256.Sum256(marshal(s))
	return hex.EncodeToString(sum[:8])
}

// selects checks all but the letter's time.
func (s *selection) selects(l *Letter) bool {
	contains := func(text, lower string) bool { return lower == "" || strings.Contains(strings.ToLower(text), lower) }
	message := l.Error
	if s.Error != "" && s.Topic != "" && s.File == "" { // A line keeps its error as that was read then.
		message = l.ReportedError()
	}
	return (len(s.Partitions) == 0 || slices.Contains(s.Partitions, l.Partition)) &&
		l.Offset >= s.FromOffset && (s.BeforeOffset == 0 || l.Offset < s.BeforeOffset) &&
		(s.Source == "" || l.Source.Topic == s.Source) && (!s.UnknownSource || l.Source.Topic == "") &&
		(s.Key == nil || sameBytes(l.Key, s.Key)) && (s.Value == "" || contains(string(l.Value), s.Value)) &&
		contains(l.Reason, s.Reason) && contains(message, s.Error)
}

// inTime reports whether l is known to have been within the selection's times when a replay passed it.
func (p progress) inTime(l *Letter, offset int64, s *selection) bool {
	since := s.since.At
	if s.since.Ago != 0 {
		i := slices.IndexFunc(p.Windows, func(w mark) bool { return offset < w.Offset })
		if i < 0 {
			return false
		}
		if len(p.Windows) == maxWindows {
			i = max(i, 1)
		}
		since = time.UnixMilli(p.Windows[i].Millis)
	}
	young := p.Young != nil && offset >= p.Young.Offset && l.Time.UnixMilli() >= p.Young.Millis
	return !young && !l.Time.Before(since) && (s.until.Ago != 0 || s.until.At.IsZero() || l.Time.Before(s.until.At))
}

// marshal is for values that cannot fail to encode. It leaves <, > and & readable.
func marshal(v any) []byte {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v)
	return bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}

// findHashes returns the progress under those names that are a prefix, a hash and a suffix.
func findHashes(names []string, prefix, suffix string, load func(ctx context.Context, name string) (map[int32]progress, error)) map[string]storedProgress {
	pattern := regexp.MustCompile("^" + regexp.QuoteMeta(prefix) + "([0-9a-f]{16})" + regexp.QuoteMeta(suffix) + "$")
	found := map[string]storedProgress{}
	for _, name := range names {
		if match := pattern.FindStringSubmatch(name); match != nil {
			found[match[1]] = func(ctx context.Context) (map[int32]progress, error) {
				partitions, err := load(ctx, name)
				if err != nil {
					return nil, fmt.Errorf("read the progress in %s: %w", name, err)
				}
				return partitions, nil
			}
		}
	}
	return found
}

// progress finds the groups that this client may describe. Each has Next as its offsets, and the
// other fields as their metadata.
func (t *topicStore) progress(ctx context.Context) (map[string]storedProgress, error) {
	var groups kadm.ListedGroups
	err := persist(ctx, func(ctx context.Context) (err error) {
		groups, err = t.admin.ListGroups(ctx)
		return err
	})
	if err != nil && !isDenied(err) {
		return nil, fmt.Errorf("look for the progress of earlier replays: %w", err)
	}
	return findHashes(groups.Groups(), groupPrefix+clip(t.topic, 200)+"-", "", t.loadProgress), nil
}

func (t *topicStore) loadProgress(ctx context.Context, group string) (map[int32]progress, error) {
	var commits kadm.OffsetResponses
	err := persist(ctx, func(ctx context.Context) (err error) {
		commits, err = t.admin.FetchOffsets(ctx, group)
		return cmp.Or(err, commits.Error())
	})
	if errors.Is(err, kerr.GroupIDNotFound) || isDenied(err) {
		return nil, nil
	}
	partitions := map[int32]progress{}
	for partition, commit := range commits[t.topic] {
		if err == nil && commit.At >= 0 {
			var p progress
			p, err = parseProgress([]byte(commit.Metadata))
			p.Next = commit.At
			partitions[partition] = p
		}
	}
	return partitions, err
}

// progress finds the files replay-HASH.json.
func (d directoryStore) progress(context.Context) (map[string]storedProgress, error) {
	names, err := d.dir.Names()
	return findHashes(names, "replay-", ".json", func(_ context.Context, name string) (map[int32]progress, error) {
		text, err := d.dir.ReadFile(name)
		if err != nil {
			return nil, err
		}
		p, err := parseProgress(text)
		return map[int32]progress{0: p}, err
	}), err
}
