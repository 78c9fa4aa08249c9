package protobuf

import (
	"fmt"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// fit compares a generated message with one of the registry's. A field whose type has changed
// would otherwise silently be read as unset, or as another value.
type fit struct {
	opaque map[protoreflect.FullName]bool
	// writing is set if the registry's message must have every field of ours, with the very same type.
	writing bool
	seen    map[[2]protoreflect.FullName]bool
}

func (f fit) check(ours, theirs protoreflect.MessageDescriptor) error {
	pair := [2]protoreflect.FullName{ours.FullName(), theirs.FullName()}
	if f.seen[pair] {
		return nil
	}
	f.seen[pair] = true
	for i := range ours.Fields().Len() {
		field := ours.Fields().Get(i)
		switch other := theirs.Fields().ByNumber(field.Number()); {
		case other == nil && f.writing:
			return fmt.Errorf("the schema lacks the field %s", field.FullName())
		case other == nil || f.opaque[other.FullName()]:
		case other.Kind() != field.Kind() && (f.writing || interchangeable(other.Kind()) != interchangeable(field.Kind())):
			return fmt.Errorf("the field %s is a %v in the schema, and not a %v", field.FullName(), other.Kind(), field.Kind())
		case isRepeated(other) != isRepeated(field) && (f.writing || isRepeated(other)):
			return fmt.Errorf("the field %s is repeated on one side only", field.FullName())
		case field.Message() != nil && other.Message() != nil:
			if err := f.check(field.Message(), other.Message()); err != nil {
				return err
			}
		}
	}
	return nil
}

func isRepeated(f protoreflect.FieldDescriptor) bool { return f.Cardinality() == protoreflect.Repeated }

// interchangeable returns the same kind for those that Protobuf's rules let a field change between.
func interchangeable(kind protoreflect.Kind) protoreflect.Kind {
	switch kind {
	case protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.BoolKind, protoreflect.EnumKind:
		return protoreflect.Int64Kind
	case protoreflect.Sint32Kind:
		return protoreflect.Sint64Kind
	case protoreflect.Sfixed32Kind:
		return protoreflect.Fixed32Kind
	case protoreflect.Sfixed64Kind:
		return protoreflect.Fixed64Kind
	case protoreflect.StringKind, protoreflect.MessageKind:
		return protoreflect.BytesKind
	default:
		return kind
	}
}
