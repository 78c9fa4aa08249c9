package jsonschema

import (
	"errors"
	"reflect"

	validator "github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// A body may have its objects and arrays compared with a subschema this many times.
const baseChecks, checksPerByte = 100_000, 2

var (
	errTooCostly = format.Malformed("checking it against its recursive schema takes too many steps")
	errSpent     = errors.New("the budget is spent")
)

// budgeted is a compiled schema that counts its steps, and so checks one value at a time.
//
// If two branches of a oneOf share a recursive property, the validator descends into both, and forty
// levels take 2^40 steps. It has no limit of its own. But it checks the format of a subschema before
// it descends, so each subschema is given a format that counts.
type budgeted struct {
	root *validator.Schema
	left int
}

func newBudgeted(root *validator.Schema) *budgeted {
	b := &budgeted{root: root}
	all, _ := subschemas(root)
	for _, s := range all {
		own, counting := s.Format, &validator.Format{}
		if own != nil {
			counting.Name = own.Name
		}
		counting.Validate = func(value any) error {
			switch value.(type) {
			case map[string]any, []any:
				if b.left--; b.left < 0 {
					return errSpent
				}
			}
			if own == nil {
				return nil
			}
			return own.Validate(value)
		}
		s.Format = counting
	}
	return b
}

// validate returns errTooCostly, or the validator's verdict.
func (b *budgeted) validate(value any, bodyBytes int) error {
	b.left = baseChecks + checksPerByte*bodyBytes
	err := b.root.Validate(value)
	if b.left < 0 {
		return errTooCostly
	}
	return err
}

// subschemas lists a schema and all that it leads to, and reports whether any leads back to itself.
// It goes by reflection, since some thirty fields of a schema can hold another.
func subschemas(root *validator.Schema) (all []*validator.Schema, recursive bool) {
	finished := map[*validator.Schema]bool{}
	var visit func(reflect.Value)
	visit = func(v reflect.Value) {
		switch kind := v.Kind(); kind {
		case reflect.Pointer, reflect.Interface:
			s, _ := reflect.TypeAssert[*validator.Schema](v)
			if s == nil || kind == reflect.Interface {
				visit(v.Elem())
			} else if done, seen := finished[s]; seen {
				recursive = recursive || !done
			} else {
				all, finished[s] = append(all, s), false
				visit(v.Elem())
				finished[s] = true
			}
		case reflect.Struct:
			for field, value := range v.Fields() {
				if field.IsExported() {
					visit(value)
				}
			}
		case reflect.Slice, reflect.Map:
			for _, item := range v.Seq2() {
				visit(item)
			}
		default:
		}
	}
	visit(reflect.ValueOf(root))
	return all, recursive
}
