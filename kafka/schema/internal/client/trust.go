package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/schema/internal/wire"
)

// Config.URL may lead to another registry than the one that a topic's producers use. Every record
// would then look bad. But a few bad records look just the same, and must not stop the stream. So
// until a record has been decoded, one ID is blamed on its records only so often.
const (
	maxDoubtful = 100
	// maxDoubtfulOnTopic applies if the registry has a subject for the topic, as that of staging would too.
	maxDoubtfulOnTopic = 10_000
	// subjectsLifetime is how long the list of subjects is remembered, in seconds.
	subjectsLifetime = 5
)

// ErrUnknownID is schema.ErrUnknownID.
var ErrUnknownID = delegate.BadData(errors.New("the registry has no schema with the payload's ID"))

// failure is a way in which a record can fail that a wrong registry would also explain.
type failure int

const (
	unknownID failure = iota
	otherType
	corruptBody
	failureKinds
)

// Trust says that a record has been decoded with a schema of this registry, so that it is the right one.
func (f *Finder[S]) Trust() {
	if !f.trusted.Load() { // A store for each record would have all the lanes contend.
		f.trusted.Store(true)
	}
}

// unknown returns the error for an ID that the registry does not know.
func (f *Finder[S]) unknown(ctx context.Context, id wire.ID) error {
	if f.trusted.Load() {
		return ErrUnknownID
	}
	subjects, err := f.allSubjects(ctx)
	if err == nil && len(subjects) == 0 {
		return ConfigError("%v has no schemas at all, and so not schema %v; check Config.URL", f.client, id)
	}
	return cmp.Or(err, ErrUnknownID)
}

func (f *Finder[S]) allSubjects(ctx context.Context) ([]string, error) {
	subjects, err := f.subjects.Load(ctx, time.Now().Unix()/subjectsLifetime, func() ([]string, error) {
		subjects, err := f.client.Subjects(ctx)
		if errors.Is(err, delegate.ErrConfig) {
			return []string{""}, nil // The list is not for us to see, so it shows nothing either way.
		}
		return subjects, err
	})
	return subjects, f.client.Interrupted(ctx, err)
}

// DoubtUnknown is called for a record whose ID is unknown. It returns nil if the record is to blame for that.
func (f *Finder[S]) DoubtUnknown(ctx context.Context, id wire.ID, topic string) error {
	failures := f.doubt(id, unknownID)
	if failures <= maxDoubtful {
		return nil
	}
	subjects, err := f.allSubjects(ctx)
	if err != nil || anyOfTopic(subjects, topic) && failures <= maxDoubtfulOnTopic {
		return err
	}
	return ConfigError("%v lacks schema %v, which %d records name, and no record has been decoded; check Config.URL", f.client, id, failures)
}

// DoubtSchema is called for a record whose schema is of another type than the program's, or with corrupt
// for one whose body does not fit its schema. It returns nil if the record is to blame for that.
// hasType reports whether a subject is named after a type of the schema.
func (f *Finder[S]) DoubtSchema(ctx context.Context, id wire.ID, topic string, hasType func(subject string) bool, corrupt bool) error {
	kind := otherType
	if corrupt {
		kind = corruptBody
	}
	failures := f.doubt(id, kind)
	if failures <= maxDoubtful {
		return nil
	}
	if corrupt && failures > maxDoubtfulOnTopic {
		return ConfigError("%d records do not fit the schema that %v has under their ID, and no record has been decoded; check Config.URL", failures, f.client)
	}
	subjects, err := f.subjectsOf.Load(ctx, id, func() ([]string, error) {
		subjects, err := f.client.SubjectsOf(ctx, id)
		if errors.Is(err, delegate.ErrConfig) {
			return nil, nil
		}
		return subjects, err
	})
	if err != nil || len(subjects) == 0 || anyOfTopic(subjects, topic) || slices.ContainsFunc(subjects, func(s string) bool { return hasType(unqualified(s)) }) {
		return f.client.Interrupted(ctx, err)
	}
	return ConfigError("more than %d records of the topic %q name a schema that %v has for subject %q, and no record has been decoded; check Config.URL",
		maxDoubtful, topic, f.client, subjects[0])
}

// doubt counts a failure, and returns how many of its kind the ID has had. Once the registry is trusted, that is 0.
func (f *Finder[S]) doubt(id wire.ID, kind failure) int {
	if f.trusted.Load() {
		return 0
	}
	return f.update(id, func(m *miss) { m.doubtful[kind]++ }).doubtful[kind]
}

func anyOfTopic(subjects []string, topic string) bool {
	return slices.ContainsFunc(subjects, func(subject string) bool { return strings.HasPrefix(unqualified(subject), topic+"-") })
}

// unqualified returns a subject without its context, as in ":.staging:payments-value".
func unqualified(subject string) string { return subject[strings.LastIndexByte(subject, ':')+1:] }
