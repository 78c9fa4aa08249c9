package client

import (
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

// Trust says that a record has been decoded with a schema of this registry, so that it is the right one.
func (f *Finder[S]) Trust() { f.trusted.Store(true) }

// blameUnknown returns the error for an ID that the registry does not know.
func (f *Finder[S]) blameUnknown(ctx context.Context, id wire.ID, topic string) error {
	if f.trusted.Load() {
		return ErrUnknownID
	}
	subjects, err := f.subjects.Load(ctx, time.Now().Unix()/subjectsLifetime, func() ([]string, error) {
		subjects, err := f.client.Subjects(ctx)
		if errors.Is(err, delegate.ErrConfig) {
			return []string{""}, nil // The list is not for us to see, so it shows nothing either way.
		}
		return subjects, err
	})
	limit := maxDoubtful
	switch {
	case err != nil:
		return f.client.Interrupted(ctx, err)
	case len(subjects) == 0:
		return ConfigError("%v has no schemas at all, and so not schema %v; check Config.URL", f.client, id)
	case anyOfTopic(subjects, topic):
		limit = maxDoubtfulOnTopic
	}
	if f.doubt(id) > limit {
		return ConfigError("%v lacks schema %v, which more than %d records name, and no record has been decoded; check Config.URL", f.client, id, limit)
	}
	return ErrUnknownID
}

// DoubtMisfit is called for a record whose schema does not fit the program's type. It returns nil
// if the record is to blame for that. name is that of the record's type in the schema.
func (f *Finder[S]) DoubtMisfit(ctx context.Context, id wire.ID, topic, name string) error {
	if f.trusted.Load() || f.doubt(id) <= maxDoubtful {
		return nil
	}
	subjects, err := f.subjectsOf.Load(ctx, id, func() ([]string, error) {
		subjects, err := f.client.SubjectsOf(ctx, id)
		if errors.Is(err, delegate.ErrConfig) {
			return nil, nil
		}
		return subjects, err
	})
	if err != nil || len(subjects) == 0 || anyOfTopic(subjects, topic) || slices.ContainsFunc(subjects, func(s string) bool { return unqualified(s) == name }) {
		return f.client.Interrupted(ctx, err)
	}
	return ConfigError("more than %d records of the topic %q name a schema that %v has for subject %q, and no record has been decoded; check Config.URL",
		maxDoubtful, topic, f.client, subjects[0])
}

func (f *Finder[S]) doubt(id wire.ID) int {
	return f.update(id, func(m *miss) { m.doubtful++ }).doubtful
}

func anyOfTopic(subjects []string, topic string) bool {
	return slices.ContainsFunc(subjects, func(subject string) bool { return strings.HasPrefix(unqualified(subject), topic+"-") })
}

// unqualified returns a subject without its context, as in ":.staging:payments-value".
func unqualified(subject string) string { return subject[strings.LastIndexByte(subject, ':')+1:] }
