package protobuf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
	"github.com/aloestream/aloe/kafka/schema/internal/wire"
)

var (
	errNoMessage = format.Malformed("its Protobuf message indexes name no message of the schema")
	unmarshaler  = proto.UnmarshalOptions{RecursionLimit: format.MaxDepth}
)

type protoSchema struct {
	messages  []format.Message
	byIndexes map[string]int
	types     *dynamicpb.Types
	// opaque has the fields whose type is unknown.
	opaque map[protoreflect.FullName]bool
}

func (s *protoSchema) add(messages protoreflect.MessageDescriptors, outer []int) {
	for i := range messages.Len() {
		path := append(slices.Clip(outer), i)
		m := &message{descriptor: messages.Get(i), indexes: wire.Indexes(path), opaque: s.opaque}
		s.byIndexes[string(m.indexes)], s.messages = len(s.messages), append(s.messages, m)
		s.add(m.descriptor.Messages(), path)
	}
}

func (s *protoSchema) Messages() []format.Message { return s.messages }

func (s *protoSchema) Select(indexes, body []byte) (int, []byte, error) {
	i, ok := s.byIndexes[string(indexes)]
	if !ok {
		return 0, nil, errNoMessage
	}
	return i, body, nil
}

// ToJSON fails rather than leave out a field that the schema does not explain.
func (s *protoSchema) ToJSON(indexes, body []byte) ([]byte, error) {
	m, err := s.newMessage(indexes)
	if err != nil {
		return nil, err
	}
	if err := unmarshal(body, m); err != nil {
		return nil, err
	}
	if err := s.checkShown(m); err != nil {
		return nil, err
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true, Resolver: s.types}.Marshal(m)
	if err != nil {
		return nil, format.Malformed("%w", format.Redact(err, "a value of a well-known type has no JSON"))
	}
	var line bytes.Buffer // The library varies its spaces on purpose.
	err = json.Compact(&line, text)
	return line.Bytes(), err
}

// checkShown looks for unknown fields, and for too deep a nesting. Unlike unmarshal, it looks inside
// each Any, as the writing of JSON does.
func (s *protoSchema) checkShown(m proto.Message) error {
	return protorange.Options{Resolver: s.types}.Range(m.ProtoReflect(), func(at protopath.Values) error {
		if at.Index(-1).Step.Kind() == protopath.UnknownAccessStep {
			return format.Malformed("the Protobuf body has fields that its schema lacks")
		}
		depth := 0
		for _, value := range at.Values {
			if _, ok := value.Interface().(protoreflect.Message); ok {
				depth++
			}
		}
		if depth > format.MaxDepth {
			return format.ErrTooDeep
		}
		return nil
	}, nil)
}

func (s *protoSchema) FromJSON(indexes, text []byte) (body []byte, err error) {
	m, err := s.newMessage(indexes)
	if err != nil {
		return nil, err
	}
	if err = (protojson.UnmarshalOptions{Resolver: s.types, RecursionLimit: format.MaxDepth}).Unmarshal(text, m); err == nil {
		body, err = proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{}, m)
	}
	if err != nil {
		return nil, format.Unfit(err)
	}
	return body, nil
}

func (s *protoSchema) newMessage(indexes []byte) (proto.Message, error) {
	i, _, err := s.Select(indexes, nil)
	if err != nil {
		return nil, err
	}
	return dynamicpb.NewMessage(s.messages[i].(*message).descriptor), nil
}

// unmarshal keeps the text of the library's error, which names fields but quotes no values. It drops
// the error's type, which is private to the library and would mean nothing as a dead letter's reason.
func unmarshal(body []byte, into proto.Message) error {
	if err := unmarshaler.Unmarshal(body, into); err != nil {
		// The library varies the space after its name on purpose.
		return format.Malformed("the Protobuf body is corrupt: %s", strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:")))
	}
	return nil
}

type message struct {
	descriptor protoreflect.MessageDescriptor
	indexes    []byte
	opaque     map[protoreflect.FullName]bool
}

func (m *message) Name() string          { return string(m.descriptor.FullName()) }
func (m *message) Indexes() []byte       { return m.indexes }
func (m *message) Is(t format.Type) bool { return t.HasName(m.Name()) }

func (m *message) Reader(t format.Type, _ format.History) (format.Read, error) {
	if err := m.check(t, false); err != nil {
		return nil, err
	}
	messageType := reflect.Zero(t.Go).Interface().(proto.Message).ProtoReflect().Type()
	return func(body []byte, into any) error {
		value := messageType.New().Interface()
		reflect.ValueOf(into).Elem().Set(reflect.ValueOf(value))
		return unmarshal(body, value)
	}, nil
}

func (m *message) Writer(t format.Type) (format.Write, error) {
	if err := m.check(t, true); err != nil {
		return nil, err
	}
	return func(to []byte, from any) ([]byte, error) {
		value := reflect.ValueOf(from).Elem()
		if value.IsNil() {
			return nil, format.Unfit(errors.New("it is nil"))
		}
		to, err := proto.MarshalOptions{}.MarshalAppend(to, value.Interface().(proto.Message))
		if err != nil {
			return nil, format.Unfit(err)
		}
		return to, nil
	}, nil
}

func (m *message) check(t format.Type, writing bool) error {
	own, ok := t.Own.(*message)
	if !ok || !m.Is(t) {
		return fmt.Errorf("the Protobuf message is a %q", m.Name())
	}
	return fit{m.opaque, writing, map[[2]protoreflect.FullName]bool{}}.check(own.descriptor, m.descriptor)
}
