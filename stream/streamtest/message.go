package streamtest

import (
	"fmt"
	"reflect"

	"github.com/aloestream/aloe/alo"
)

// Message is a value with what a broker would know about it.
//
// If Value is a *kafka.Record or an *mqtt.Message, then Key, Headers and Payload default to its own.
type Message[T any] struct {
	Value T
	// Lane is the message's partition. Lanes are delivered concurrently, each in order.
	Lane    int32
	Key     []byte
	Headers []alo.Header
	// Payload is the value of the source message, which is what a move sends. The default
	// is Value if that is a []byte, and otherwise Value as fmt.Print writes it.
	Payload []byte
}

func (m Message[T]) withDefaults() Message[T] {
	own, ok := brokerMessage(m.Value)
	if m.Key == nil {
		m.Key = own.Key
	}
	if m.Headers == nil {
		m.Headers = own.Headers
	}
	switch raw, isRaw := any(m.Value).([]byte); {
	case m.Payload != nil:
	case ok:
		m.Payload = own.Value
	case isRaw:
		m.Payload = raw
	default:
		m.Payload = fmt.Append([]byte{}, m.Value)
	}
	return m
}

// brokerMessage returns the topic, key, value and headers of a broker's own type of message.
// Such a type has a Source method, except for Kafka's record, which belongs to franz-go.
func brokerMessage(value any) (alo.Message, bool) {
	v := reflect.ValueOf(value)
	if v.Kind() == reflect.Pointer && v.IsNil() {
		return alo.Message{}, false
	}
	if m, ok := value.(interface{ Source() alo.Message }); ok {
		return m.Source(), true
	}
	return kafkaMessage(value)
}

// kafkaMessage is brokerMessage for a Kafka record alone. The message shares the record's bytes.
func kafkaMessage(value any) (alo.Message, bool) {
	// The record is read by reflection, so that only the programs that use Kafka link its client.
	record := reflect.Indirect(reflect.ValueOf(value))
	if !record.IsValid() || record.Type().PkgPath() != "github.com/twmb/franz-go/pkg/kgo" || record.Type().Name() != "Record" {
		return alo.Message{}, false
	}
	m := alo.Message{Key: record.FieldByName("Key").Bytes(), Value: record.FieldByName("Value").Bytes()}
	m.Topic = record.FieldByName("Topic").String()
	for _, header := range record.FieldByName("Headers").Seq2() {
		m.Headers = append(m.Headers, header.Convert(reflect.TypeFor[alo.Header]()).Interface().(alo.Header))
	}
	return m, true
}

// fresh returns the value for one delivery. Bytes and a broker's own type of message are copied,
// so that the next delivery does not show what a step has done to this one.
func fresh[T any](value T) T {
	_, isRaw := any(value).([]byte)
	if _, ok := brokerMessage(value); !ok && !isRaw {
		return value
	}
	v := reflect.ValueOf(value)
	copied := reflect.New(reflect.Indirect(v).Type())
	copied.Elem().Set(reflect.Indirect(v))
	cloneSlices(copied.Elem())
	if v.Kind() != reflect.Pointer {
		copied = copied.Elem()
	}
	return copied.Interface().(T)
}

// cloneSlices replaces each slice in v, and in its exported fields, with a copy.
func cloneSlices(v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			cloneSlices(v.Field(i))
		}
	case v.Kind() == reflect.Slice && !v.IsNil():
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		if v.Type().Elem().Kind() == reflect.Struct {
			for i := range v.Len() {
				cloneSlices(v.Index(i))
			}
		}
	}
}
