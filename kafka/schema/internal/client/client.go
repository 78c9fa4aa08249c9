// Package client makes the requests to a schema registry, and says whose fault their errors are.
package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
	"github.com/aloestream/aloe/kafka/schema/internal/wire"
	"github.com/aloestream/aloe/stream/broker"
)

// maxReferences bounds how many schemas one may refer to, directly or not.
const maxReferences = 1000

// Settings say how to reach a registry.
type Settings struct {
	// URLs are tried in order. They hold no credentials.
	URLs    []string
	TLS     broker.TLS
	Timeout time.Duration
	// Authorize adds the credentials to a request.
	Authorize func(*http.Request) error
}

// Client is safe for concurrent use. It keeps no connection or goroutine between requests.
type Client struct {
	api  *sr.Client
	name string

	mu sync.Mutex
	// worked is when the registry last answered properly, and granted when it last did so for each right.
	worked  time.Time
	granted map[right]time.Time
}

// right is what a registry may allow or forbid by itself: one kind of request, about one subject or none.
type right struct {
	kind    string
	subject string
}

// New returns a client, without connecting.
func New(s Settings) (*Client, error) {
	api, err := sr.NewClient(sr.URLs(s.URLs...), sr.UserAgent("aloe"), sr.PreReq(s.Authorize), sr.HTTPClient(&http.Client{
		Transport: transport{s.TLS},
		Timeout:   s.Timeout,
		// A registry does not redirect. A proxy that wants a login does, and that is a refusal.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}))
	return &Client{api: api, name: "the schema registry at " + broker.Redact(s.URLs[0]), granted: map[right]time.Time{}}, err
}

// String names the registry in an error.
func (c *Client) String() string { return c.name }

// ByID returns the schema with the given ID, or [ErrNotFound].
func (c *Client) ByID(ctx context.Context, id wire.ID) (s sr.Schema, err error) {
	if id.IsGUID() {
		var found sr.SubjectSchema
		found, err = c.api.SchemaByGUID(ctx, id.String())
		s = found.Schema
	} else {
		s, err = c.api.SchemaByID(ctx, int(id.Number))
	}
	return s, c.judge(ctx, right{"schema", ""}, "read schema "+id.String(), expect(s.Schema != "", err))
}

// ByVersion returns a version of a subject, even a deleted one, or [ErrNotFound].
func (c *Client) ByVersion(ctx context.Context, subject string, version int) (sr.SubjectSchema, error) {
	s, err := c.api.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), subject, version)
	return s, c.judge(ctx, right{"read", subject}, fmt.Sprintf("read version %d of subject %q", version, subject), expect(s.Schema.Schema != "", err))
}

// Versions returns the versions of a subject, newest first. A subject that does not exist has none.
func (c *Client) Versions(ctx context.Context, subject string) ([]int, error) {
	versions, err := c.api.SubjectVersions(ctx, subject)
	if err = c.judge(ctx, right{"read", subject}, fmt.Sprintf("list the versions of subject %q", subject), err); errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	slices.Sort(versions)
	slices.Reverse(versions)
	return versions, err
}

// Subjects returns all the subjects that the client may see, including deleted ones.
func (c *Client) Subjects(ctx context.Context) ([]string, error) {
	subjects, err := c.api.Subjects(sr.WithParams(ctx, sr.ShowDeleted))
	return subjects, c.judge(ctx, right{"subjects", ""}, "list the subjects", err)
}

// SubjectsOf returns the subjects that a schema, which must exist, is a version of, or none if the registry cannot say.
func (c *Client) SubjectsOf(ctx context.Context, id wire.ID) (subjects []string, err error) {
	numbers := []sr.ContextID{{ID: int(id.Number)}}
	if id.IsGUID() {
		numbers, err = c.api.SchemaIDsByGUID(ctx, id.String())
	}
	var uses []sr.SubjectVersion
	if err == nil && len(numbers) > 0 {
		uses, err = c.api.SchemaVersionsByID(sr.WithParams(sr.InContext(ctx, numbers[0].Context), sr.ShowDeleted), numbers[0].ID)
	}
	if r, ok := errors.AsType[*sr.ResponseError](err); ok && isNotFound(r) {
		return nil, c.Lagging("schema " + id.String())
	} else if unsupported(err) {
		return nil, nil
	}
	for _, use := range uses {
		subjects = append(subjects, use.Subject)
	}
	slices.Sort(subjects)
	return slices.Compact(subjects), c.judge(ctx, right{"uses", ""}, "list the subjects of schema "+id.String(), err)
}

// Lookup returns the version of a subject that has the given schema, or [ErrNotFound].
func (c *Client) Lookup(ctx context.Context, subject string, s sr.Schema) (sr.SubjectSchema, error) {
	found, err := c.api.LookupSchema(ctx, subject, s)
	found.Type, found.References = s.Type, s.References // Apicurio leaves them out of this answer.
	return found, c.judge(ctx, right{"lookup", subject}, fmt.Sprintf("look the schema up in subject %q", subject), expect(found.Schema.Schema != "", err))
}

// Register adds a schema to a subject, unless it is there already, and returns that version.
func (c *Client) Register(ctx context.Context, subject string, s sr.Schema) (sr.SubjectSchema, error) {
	id, err := c.api.RegisterSchema(ctx, subject, s, -1, -1)
	if err != nil {
		return sr.SubjectSchema{}, c.judge(ctx, right{"write", subject}, fmt.Sprintf("register the schema in subject %q", subject), err)
	}
	found, err := c.Lookup(ctx, subject, s)
	if errors.Is(err, ErrNotFound) {
		// The registry may have added rules or metadata to the schema, or this node may lag behind its leader.
		found, err = c.ByVersion(ctx, subject, -1)
		if errors.Is(err, ErrNotFound) || err == nil && found.ID != id {
			err = c.Lagging(fmt.Sprintf("the new schema %d in subject %q", id, subject))
		}
	}
	return found, err
}

// Source returns a schema with the texts of all that it refers to.
func (c *Client) Source(ctx context.Context, s sr.Schema) (format.Source, error) {
	source, seen := format.Source{Text: s.Schema}, map[sr.SchemaReference]bool{}
	var add func([]sr.SchemaReference) error
	add = func(references []sr.SchemaReference) error {
		for _, ref := range references {
			if seen[ref] {
				continue
			}
			if seen[ref] = true; len(seen) > maxReferences {
				return ConfigError("a schema refers to more than %d others", maxReferences)
			}
			found, err := c.ByVersion(ctx, ref.Subject, ref.Version)
			if errors.Is(err, ErrNotFound) {
				return c.Denied(fmt.Errorf("a schema refers to version %d of subject %q, which does not exist", ref.Version, ref.Subject))
			}
			if err == nil {
				err = add(found.References)
			}
			if err != nil {
				return err
			}
			source.References = append(source.References, format.Reference{Name: ref.Name, Text: found.Schema.Schema})
		}
		return nil
	}
	err := add(s.References)
	return source, err
}
