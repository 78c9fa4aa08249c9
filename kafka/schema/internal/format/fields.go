package format

import (
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Field is a field of a struct, under the name that a format has for it.
type Field struct {
	Name string
	Type reflect.Type
	// Index leads to the field, as for reflect.Value.FieldByIndex.
	Index []int
	// Options is the rest of its tag, after the name and a comma.
	Options string
}

// Fields lists a struct's fields by the tag with the given key, as encoding/json does. Those of
// embedded and inlined structs come after the struct's own, which hide any of the same name.
// The list is shared, and must not be changed.
func Fields(t reflect.Type, key string) []Field {
	known, ok := listed.Load(taggedType{t, key})
	if !ok {
		known, _ = listed.LoadOrStore(taggedType{t, key}, listFields(t, key))
	}
	return known.([]Field)
}

type taggedType struct {
	t   reflect.Type
	key string
}

// listed has a []Field for each taggedType, since an Avro encoder may ask for every message.
var listed sync.Map

func listFields(t reflect.Type, key string) (fields []Field) {
	structs, paths := []reflect.Type{t}, [][]int{nil}
	for i := 0; i < len(structs); i++ {
		for f := range structs[i].Fields() {
			tag, inner := f.Tag.Get(key), Deref(f.Type)
			name, options, _ := strings.Cut(tag, ",")
			index := slices.Concat(paths[i], f.Index)
			embedded := f.Anonymous && inner.Kind() == reflect.Struct
			switch {
			case tag == "-" || !f.IsExported() && !embedded:
			case name == "" && (embedded || key == "avro" && options == "inline" && inner.Kind() == reflect.Struct):
				if !slices.Contains(structs, inner) {
					structs, paths = append(structs, inner), append(paths, index)
				}
			default:
				if name == "" {
					name = f.Name
				}
				if _, hidden := Find(fields, name); !hidden {
					fields = append(fields, Field{name, f.Type, index, options})
				}
			}
		}
	}
	return fields
}

// Find returns the field with the given name.
func Find(fields []Field, name string) (Field, bool) {
	if i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == name }); i >= 0 {
		return fields[i], true
	}
	return Field{}, false
}
