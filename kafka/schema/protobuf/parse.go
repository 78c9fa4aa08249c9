package protobuf

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/ast"
	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	// A registry gives no references for the well-known types.
	_ "google.golang.org/protobuf/types/known/anypb"
	_ "google.golang.org/protobuf/types/known/durationpb"
	_ "google.golang.org/protobuf/types/known/emptypb"
	_ "google.golang.org/protobuf/types/known/fieldmaskpb"
	_ "google.golang.org/protobuf/types/known/structpb"
	_ "google.golang.org/protobuf/types/known/timestamppb"
	_ "google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// rootPath is the name of a schema's own file, which a registry does not keep.
const rootPath = "(schema)"

type protoFormat struct{}

func (protoFormat) Kind() sr.SchemaType { return sr.TypeProtobuf }

func (protoFormat) Parse(source format.Source) (format.Schema, error) {
	var known files
	var root protoreflect.FileDescriptor
	s := &protoSchema{byIndexes: map[string]int{}, opaque: map[protoreflect.FullName]bool{}}
	for _, ref := range append(slices.Clip(source.References), format.Reference{Name: rootPath, Text: source.Text}) {
		if _, err := known.FindFileByPath(ref.Name); err == nil && builtIn(ref.Name) {
			continue
		}
		file, err := parseFile(ref.Name, ref.Text)
		if err == nil {
			root, err = s.link(file, &known)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", ref.Name, err)
		}
		_ = known.RegisterFile(root) // Of two versions of one file, the first is kept.
	}
	s.types = dynamicpb.NewTypes(&known.Files)
	s.add(root.Messages(), nil)
	return s, nil
}

// parseFile reads the text of a .proto file, or a descriptor in base64.
func parseFile(name, text string) (*descriptorpb.FileDescriptorProto, error) {
	if raw, err := base64.StdEncoding.DecodeString(text); err == nil {
		file := new(descriptorpb.FileDescriptorProto)
		err := proto.Unmarshal(raw, file)
		file.Name = &name
		return file, err
	}
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse(name, strings.NewReader(text), handler)
	if err != nil {
		return nil, err
	}
	// The parser's own validation is off, since a registry prints maps as protoc would not accept them.
	result, err := parser.ResultFromAST(tree, false, handler)
	if err != nil {
		return nil, err
	}
	if _, err := options.InterpretUnlinkedOptions(result); err != nil {
		return nil, err
	}
	numberAsWritten(result, result.FileDescriptorProto().GetMessageType())
	return result.FileDescriptorProto(), nil
}

// numberAsWritten puts the entry types that the parser makes up for maps after the other nested
// messages, since message indexes count only those that stand in the text.
func numberAsWritten(result parser.Result, messages []*descriptorpb.DescriptorProto) {
	rank := func(m *descriptorpb.DescriptorProto) int {
		if _, madeUp := result.MessageNode(m).(*ast.SyntheticMapEntryNode); madeUp {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(messages, func(a, b *descriptorpb.DescriptorProto) int { return rank(a) - rank(b) })
	for _, m := range messages {
		numberAsWritten(result, m.GetNestedType())
	}
}

// link resolves a file's names. A registry knows some files, such as google/type/money.proto, that
// it gives no reference for and that the program may not link. A field of such a type becomes bytes.
func (s *protoSchema) link(file *descriptorpb.FileDescriptorProto, known *files) (protoreflect.FileDescriptor, error) {
	lenient := protodesc.FileOptions{AllowUnresolvable: true}
	linked, err := lenient.New(file, known)
	if err != nil {
		return nil, err
	}
	s.makeOpaque(linked.Messages(), file.GetMessageType())
	return lenient.New(file, known)
}

func (s *protoSchema) makeOpaque(linked protoreflect.MessageDescriptors, messages []*descriptorpb.DescriptorProto) {
	for i, m := range messages {
		for j, field := range m.GetField() {
			if f := linked.Get(i).Fields().Get(j); f.Message() != nil && f.Message().IsPlaceholder() {
				s.opaque[f.FullName()] = true
				field.Type, field.TypeName, field.DefaultValue, field.Options = descriptorpb.FieldDescriptorProto_TYPE_BYTES.Enum(), nil, nil, nil
			}
		}
		s.makeOpaque(linked.Get(i).Messages(), m.GetNestedType())
	}
}

// files are a schema's references, with the built-in files that the program links behind them.
type files struct{ protoregistry.Files }

func (f *files) FindFileByPath(path string) (protoreflect.FileDescriptor, error) {
	file, err := f.Files.FindFileByPath(path)
	if err == nil || !builtIn(path) {
		return file, err
	}
	if file, err = protoregistry.GlobalFiles.FindFileByPath(path); err == nil {
		_ = f.RegisterFile(file)
	}
	return file, err
}
