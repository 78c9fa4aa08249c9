package avro

import (
	"encoding/binary"
	"math"

	"github.com/twmb/avro"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

const (
	// maxEmptyItems is how many items of a body's arrays may take no bytes, as nulls do.
	maxEmptyItems = 4096
	// For each block of an array, the library copies all the items before it. maxCopiedItems bounds
	// the sum of those, which a body of up to smallBody bytes cannot reach.
	maxCopiedItems = 1 << 26
	smallBody      = 16 << 10
)

var (
	errCutShort = format.Malformed("the Avro body is cut short, or a length in it is wrong")
	errBranch   = format.Malformed("the Avro body names a branch that its union lacks")
	errBlocks   = format.Malformed("the Avro body splits its arrays into too many blocks")
	errEmpties  = format.Malformed("the Avro body has more than %d items that take no bytes", maxEmptyItems)
)

// shape is what it takes to pass over a value without decoding it.
//
// The library allocates an array as soon as it has read a count that the rest of the body could
// hold. With arrays inside of arrays, each level can claim that same rest, and a megabyte asks for
// gigabytes. So such a body is scanned first, which proves that every item is really there.
type shape struct {
	kind     shapeKind
	size     int
	children []*shape
}

type shapeKind uint8

const (
	fixedSize shapeKind = iota
	varint
	lengthPrefixed
	fieldsInTurn
	oneOfBranches
	arrayBlocks
	mapBlocks
)

var primitiveShapes = map[string]shape{
	"boolean": {size: 1}, "float": {size: 4}, "double": {size: 8},
	"int": {kind: varint}, "long": {kind: varint}, "enum": {kind: varint},
	"string": {kind: lengthPrefixed}, "bytes": {kind: lengthPrefixed},
	"record": {kind: fieldsInTurn}, "error": {kind: fieldsInTurn}, "union": {kind: oneOfBranches},
	"array": {kind: arrayBlocks}, "map": {kind: mapBlocks},
}

// shapeToScan returns the message's shape, and from what size a body has to be scanned. That is every
// body if the message is recursive or has a collection inside another, and a large one if it has a
// collection at all. The library's own checks are enough for any other.
func (m *message) shapeToScan() (_ *shape, fromBytes int) {
	type built struct {
		*shape
		finished, hasCollection bool
	}
	shapes, needed := map[*avro.SchemaNode]*built{}, false
	var build func(*avro.SchemaNode) *built
	build = func(n *avro.SchemaNode) *built {
		n = m.define(n)
		if b := shapes[n]; b != nil {
			needed = needed || !b.finished
			return b
		}
		b := &built{shape: new(primitiveShapes[n.Type])}
		if shapes[n] = b; n.Type == "fixed" {
			b.size = n.Size
		}
		for _, child := range children(n) {
			c := build(child)
			b.children, b.hasCollection = append(b.children, c.shape), b.hasCollection || c.hasCollection
		}
		if b.kind == arrayBlocks || b.kind == mapBlocks {
			needed, b.hasCollection = needed || b.hasCollection, true
		}
		b.finished = true
		return b
	}
	switch root := build(m.root); {
	case needed:
		return root.shape, 0
	case root.hasCollection:
		return root.shape, smallBody
	}
	return nil, math.MaxInt
}

// scanner passes over a body, without allocating.
type scanner struct {
	rest    []byte
	empties int
	copied  int64
}

func (m *message) scan(body []byte) error {
	if len(body) < m.scanFrom {
		return nil
	}
	return (&scanner{rest: body}).value(m.limits, 0)
}

func (sc *scanner) value(s *shape, depth int) error {
	switch s.kind {
	case fixedSize:
		return sc.skip(int64(s.size))
	case varint:
		_, err := sc.long()
		return err
	case lengthPrefixed:
		return sc.text()
	case oneOfBranches:
		branch, err := sc.long()
		if err != nil || branch < 0 || branch >= int64(len(s.children)) {
			return errBranch
		}
		return sc.value(s.children[branch], depth)
	case fieldsInTurn, arrayBlocks, mapBlocks:
	}
	if depth++; depth > format.MaxDepth {
		return format.ErrTooDeep
	}
	if s.kind != fieldsInTurn {
		return sc.blocks(s, depth)
	}
	for _, field := range s.children {
		if err := sc.value(field, depth); err != nil {
			return err
		}
	}
	return nil
}

func (sc *scanner) blocks(s *shape, depth int) error {
	for items := int64(0); ; {
		count, err := sc.long()
		if err == nil && count < 0 { // The block's size in bytes follows, which the items have to bear out anyway.
			count = -count
			_, err = sc.long()
		}
		if err != nil || count == 0 {
			return err
		}
		if count < 0 || count > int64(len(sc.rest))+maxEmptyItems {
			return errCutShort
		}
		if s.kind == arrayBlocks {
			if sc.copied += items; sc.copied > maxCopiedItems {
				return errBlocks
			}
			items += count
		}
		for range count {
			if err := sc.item(s, depth); err != nil {
				return err
			}
		}
	}
}

func (sc *scanner) item(of *shape, depth int) error {
	before := len(sc.rest)
	if of.kind == mapBlocks {
		if err := sc.text(); err != nil {
			return err
		}
	}
	if err := sc.value(of.children[0], depth); err != nil || len(sc.rest) < before {
		return err
	}
	if sc.empties++; sc.empties > maxEmptyItems {
		return errEmpties
	}
	return nil
}

func (sc *scanner) text() error {
	length, err := sc.long()
	if err != nil {
		return err
	}
	return sc.skip(length)
}

func (sc *scanner) long() (int64, error) {
	v, n := binary.Varint(sc.rest)
	if n <= 0 {
		return 0, errCutShort
	}
	sc.rest = sc.rest[n:]
	return v, nil
}

func (sc *scanner) skip(n int64) error {
	if n < 0 || n > int64(len(sc.rest)) {
		return errCutShort
	}
	sc.rest = sc.rest[n:]
	return nil
}
