package schema

import (
	"context"
	"errors"
	"fmt"

	"github.com/aloestream/aloe/kafka/schema/internal/client"
	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// maxHistory is how many versions are searched for the default of a field.
const maxHistory = 100

// history is the versions of the subjects that a writer's schema belongs to. It asks the registry
// only for those that are visited, and for each only once.
type history struct {
	registry *Registry
	writer   *writerSchema
	listed   bool
	versions []*version
}

type version struct {
	subject string
	number  int
	fetched bool
	schema  format.Schema // nil if it is of no use
}

// each is a [format.History].
func (h *history) each(ctx context.Context, visit func(format.Schema) bool) error {
	if err := h.list(ctx); err != nil {
		return err
	}
	for _, v := range h.versions {
		if err := h.fetch(ctx, v); err != nil || v.schema != nil && !visit(v.schema) {
			return err
		}
	}
	return nil
}

func (h *history) list(ctx context.Context) error {
	if h.listed {
		return nil
	}
	h.listed = true
	subjects, err := h.registry.client.SubjectsOf(ctx, h.writer.id)
	for i := 0; i < len(subjects) && err == nil && len(h.versions) < maxHistory; i++ {
		var numbers []int
		numbers, err = h.registry.client.Versions(ctx, subjects[i])
		for _, number := range numbers[:min(len(numbers), maxHistory-len(h.versions))] {
			h.versions = append(h.versions, &version{subject: subjects[i], number: number})
		}
	}
	return err
}

func (h *history) fetch(ctx context.Context, v *version) error {
	if v.fetched {
		return nil
	}
	v.fetched = true
	found, err := h.registry.client.ByVersion(ctx, v.subject, v.number)
	switch {
	case errors.Is(err, client.ErrNotFound):
		return h.registry.client.Lagging(fmt.Sprintf("version %d of subject %q", v.number, v.subject))
	case err == nil && found.Type != h.writer.kind:
		return nil
	case err != nil:
		return err
	}
	source, err := h.registry.client.Source(ctx, found.Schema)
	if err == nil {
		// A version that cannot be parsed has no defaults to give, and must not stop the writer's from being read.
		v.schema, _ = h.registry.formats[found.Type].Parse(source)
	}
	return err
}
