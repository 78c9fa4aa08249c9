// Package protobuf adds Protobuf to a schema.Registry, for the types that protoc-gen-go generates.
package protobuf

import (
	"encoding/base64"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// Type declares a generated message, such as *pb.Payment. It is read from payloads of a message
// with the same full name, and is written with the newest version that has all its fields.
func Type[T proto.Message]() schema.Option {
	t := format.Type{Go: reflect.TypeFor[T]()}
	if t.Go.Kind() == reflect.Pointer { // NewRegistry refuses an interface.
		var none T
		descriptor := none.ProtoReflect().Descriptor()
		t.Definition, t.Own = define(descriptor.ParentFile()), &message{descriptor: descriptor}
	}
	return format.Declare(protoFormat{}, t)
}

// Format lets Registry.ToJSON and FromJSON work on Protobuf payloads, for which they need no
// generated types. A [Type] implies Format.
func Format() schema.Option { return format.Use(protoFormat{}) }

// define returns a file as Confluent's Python and .NET clients register it: its descriptor in base64.
func define(file protoreflect.FileDescriptor) *format.Definition {
	// A descriptor that a program was built with always marshals.
	raw, _ := proto.MarshalOptions{Deterministic: true}.Marshal(protodesc.ToFileDescriptorProto(file))
	d := &format.Definition{Name: file.Path(), Text: base64.StdEncoding.EncodeToString(raw), Generated: true}
	for i := range file.Imports().Len() {
		if imported := file.Imports().Get(i); !builtIn(imported.Path()) {
			d.Imports = append(d.Imports, define(imported.FileDescriptor))
		}
	}
	return d
}

// builtIn reports whether a registry knows the file without a reference.
func builtIn(path string) bool {
	return slices.ContainsFunc([]string{"google/protobuf/", "google/type/", "confluent/"}, func(dir string) bool { return strings.HasPrefix(path, dir) })
}
