// Package avro is the Avro format, on github.com/twmb/avro.
package avro

import (
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// laxNames accepts the names that older registries let through, such as a namespace with a hyphen.
var laxNames = avro.WithLaxNames(func(string) error { return nil })

// Format parses Avro schemas.
type Format struct{}

// Kind implements [format.Format].
func (Format) Kind() sr.SchemaType { return sr.TypeAvro }

// Parse implements [format.Format].
func (Format) Parse(source format.Source) (format.Schema, error) {
	var named avro.SchemaCache
	for _, ref := range source.References {
		// Two references may define the same type. If one that is needed fails, so does the schema itself.
		_, _ = parse(&named, ref.Text)
	}
	compiled, err := parse(&named, source.Text)
	if err != nil {
		return nil, err
	}
	whole, err := newMessage(compiled.Root())
	if err != nil {
		return nil, err
	}
	s := &schema{whole: whole}
	records := whole.records(whole.root)
	if records == 0 {
		s.messages = []format.Message{whole}
		return s, nil
	}
	for i, branch := range compiled.Root().Branches {
		m, err := newMessage(&branch)
		if err != nil {
			return nil, err
		}
		m.branch, m.shared = binary.AppendVarint(nil, int64(i)), records > 1
		s.messages, s.union = append(s.messages, m), true
	}
	return s, nil
}

// parse tries again without the defaults if it must. Older registries did not check those, and
// the bytes of a payload do not depend on them.
func parse(named *avro.SchemaCache, text string) (*avro.Schema, error) {
	compiled, err := named.Parse(text, laxNames)
	var tree any
	if err == nil || json.Unmarshal([]byte(text), &tree) != nil {
		return compiled, err
	}
	dropDefaults(tree)
	bare, _ := json.Marshal(tree)
	if compiled, again := named.Parse(string(bare), laxNames); again == nil {
		return compiled, nil
	}
	return nil, err
}

func dropDefaults(tree any) {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			dropDefaults(item)
		}
	case map[string]any:
		delete(tree, "default")
		for _, value := range tree {
			dropDefaults(value)
		}
	}
}

// Infer returns the schema that T's fields and tags describe.
func Infer[T any]() (string, error) {
	s, err := avro.SchemaFor[T]()
	if err != nil {
		return "", err
	}
	return s.String(), nil
}

type schema struct {
	whole    *message
	messages []format.Message
	// union is set if the messages are the branches of a union, whose index starts each body.
	union bool
}

func (s *schema) Messages() []format.Message { return s.messages }

func (s *schema) Select(_, body []byte) (int, []byte, error) {
	if !s.union {
		return 0, body, nil
	}
	branch, n := binary.Varint(body)
	if n <= 0 || branch < 0 || branch >= int64(len(s.messages)) {
		return 0, nil, format.Malformed("the Avro body does not begin with a branch of its union")
	}
	return int(branch), body[n:], nil
}

// message is a schema that stands by itself: it defines every name that it uses.
type message struct {
	compiled *avro.Schema
	// In root's tree, each use of a name is spelled in full, and is a key of named.
	root  *avro.SchemaNode
	named map[string]*avro.SchemaNode
	// A body of scanFrom bytes or more is scanned with limits before it is decoded.
	limits   *shape
	scanFrom int
	// branch is the index that precedes the message in a union. shared is set if that union has other records.
	branch []byte
	shared bool
}

func newMessage(node *avro.SchemaNode) (*message, error) {
	compiled, err := node.Schema(laxNames)
	if err != nil {
		return nil, err
	}
	m := &message{compiled: compiled, root: compiled.Root(), named: map[string]*avro.SchemaNode{}}
	m.index(m.root)
	m.qualify(m.root, "")
	m.limits, m.scanFrom = m.shapeToScan()
	return m, nil
}

func (m *message) index(n *avro.SchemaNode) {
	if isNamed(n) {
		m.named[fullName(n)] = n
	}
	for _, child := range children(n) {
		m.index(child)
	}
}

func (m *message) qualify(n *avro.SchemaNode, namespace string) {
	if isNamed(n) {
		namespace = fullName(n)[:max(strings.LastIndexByte(fullName(n), '.'), 0)]
	} else if full := namespace + "." + n.Type; m.named[full] != nil && !slices.Contains(builtIn, n.Type) {
		n.Type = full
	}
	for _, child := range children(n) {
		m.qualify(child, namespace)
	}
}

var builtIn = []string{"null", "boolean", "int", "long", "float", "double", "bytes", "string", "array", "map", "union", "record", "error", "enum", "fixed"}

// define returns the definition of the name that n uses, or else n.
func (m *message) define(n *avro.SchemaNode) *avro.SchemaNode {
	if definition := m.named[strings.TrimPrefix(n.Type, ".")]; definition != nil && !slices.Contains(builtIn, n.Type) {
		return definition
	}
	return n
}

func (m *message) Name() string    { return fullName(m.root) }
func (m *message) Indexes() []byte { return nil }

func (m *message) Is(t format.Type) bool {
	own, _ := t.Own.(*message)
	return t.HasName(m.Name()) || own != nil && slices.ContainsFunc(own.root.Aliases, func(alias string) bool {
		return alias == m.Name() || alias == shortName(m.root)
	})
}

// unframed reports whether the schema is just "bytes". Confluent's clients write those without their length.
func (m *message) unframed() bool {
	return m.root.Type == "bytes" && m.root.LogicalType == "" && m.branch == nil
}

// records counts the branches of a union that are records.
func (m *message) records(union *avro.SchemaNode) (count int) {
	for i := range union.Branches {
		if isRecord(m.define(&union.Branches[i])) {
			count++
		}
	}
	return count
}

func isRecord(n *avro.SchemaNode) bool { return n.Type == "record" || n.Type == "error" }
func isNamed(n *avro.SchemaNode) bool  { return isRecord(n) || n.Type == "enum" || n.Type == "fixed" }

func fullName(n *avro.SchemaNode) string {
	switch {
	case !isNamed(n):
		return ""
	case n.Namespace == "" || strings.Contains(n.Name, "."):
		return n.Name
	}
	return n.Namespace + "." + n.Name
}

func shortName(n *avro.SchemaNode) string { return n.Name[strings.LastIndexByte(n.Name, '.')+1:] }

func children(n *avro.SchemaNode) (nodes []*avro.SchemaNode) {
	switch {
	case isRecord(n):
		for i := range n.Fields {
			nodes = append(nodes, &n.Fields[i].Type)
		}
	case n.Type == "array":
		return []*avro.SchemaNode{n.Items}
	case n.Type == "map":
		return []*avro.SchemaNode{n.Values}
	case n.Type == "union":
		for i := range n.Branches {
			nodes = append(nodes, &n.Branches[i])
		}
	}
	return nodes
}

// nonNull returns the branches of a union other than null, or any other type alone.
func nonNull(n *avro.SchemaNode) []*avro.SchemaNode {
	if n.Type != "union" {
		return []*avro.SchemaNode{n}
	}
	return slices.DeleteFunc(children(n), func(branch *avro.SchemaNode) bool { return branch.Type == "null" })
}

func findField(record *avro.SchemaNode, match func(avro.SchemaField) bool) *avro.SchemaField {
	if i := slices.IndexFunc(record.Fields, match); i >= 0 {
		return &record.Fields[i]
	}
	return nil
}

func called(names ...string) func(avro.SchemaField) bool {
	return func(f avro.SchemaField) bool { return slices.Contains(names, f.Name) }
}
