// Package stepname makes the default names of steps.
package stepname

import (
	"path"
	"reflect"
	"regexp"
	"runtime"
	"strconv"
	"strings"
)

var (
	literal     = regexp.MustCompile(`\.func\d+(\.\d+)*$`)
	decorations = strings.NewReplacer("[...]", "", "-fm", "") // of a generic function; of a method value
)

// Of returns the name of a step in which an operator calls the function f, such as "Map(main.price)".
// A function literal has only a number from the compiler, so it goes by its place: "Map(main.go:42)".
func Of(operator string, f any) string {
	fn := runtime.FuncForPC(reflect.ValueOf(f).Pointer())
	if fn == nil {
		return operator
	}
	name := decorations.Replace(path.Base(fn.Name()))
	if literal.MatchString(name) {
		file, line := fn.FileLine(fn.Entry())
		name = path.Base(file) + ":" + strconv.Itoa(line)
	}
	return operator + "(" + name + ")"
}
