// Package streamenv fills the config of stream definitions from the environment.
//
// Fields are described by the struct tags of [github.com/caarlos0/env/v11], such as env,
// envDefault and envPrefix.
package streamenv

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/caarlos0/env/v11"

	"github.com/aloestream/aloe/stream"
)

// Load returns the struct C, filled from the variables that begin with prefix. Space around
// a value, an item of a list of strings or the content of a file is dropped, and a variable
// that is blank counts as unset. A time.Duration may have days and weeks, as in 7d. An int,
// int32 or int64 may be a size, as in 64MiB or 1.5GB. A bool may be yes, no, on or off.
// A time.Time may be a date, which stands for its midnight in UTC.
//
// If C or a struct within it has a method Validate() error, that is called too, with the
// fields that could not be filled left zero. The error has every mistake, one to a line,
// and matches [stream.ErrConfig].
func Load[C any](prefix string) (C, error) {
	variables := map[string]string{}
	for name, value := range env.ToMap(os.Environ()) {
		if value = strings.TrimSpace(value); value != "" {
			variables[name] = value
		}
	}
	rewrite(reflect.TypeFor[C](), prefix, variables)
	config, read, mistakes := parse[C](prefix, variables)
	nameVariables[C](mistakes, prefix, variables, read)
	mistakes = append(mistakes, validate(reflect.ValueOf(&config).Elem(), "", len(mistakes) > 0)...)
	if len(mistakes) > 0 {
		return *new(C), fmt.Errorf("%w:\n%w", stream.ErrConfig, errors.Join(mistakes...))
	}
	return config, nil
}

// parse also returns the names of the variables that it read.
func parse[C any](prefix string, variables map[string]string) (config C, read []string, mistakes []error) {
	err := env.ParseWithOptions(&config, env.Options{
		Prefix:      prefix,
		Environment: variables,
		OnSet:       func(name string, _ any, _ bool) { read = append(read, name) },
		FuncMap:     parsers,
	})
	if all, ok := errors.AsType[env.AggregateError](err); ok {
		mistakes = all.Errors
	} else if err != nil {
		mistakes = []error{err}
	}
	return config, read, mistakes
}

// nameVariables makes parse errors name their variables. They come naming a Go field, which
// whoever deploys the program has never seen, so each variable is tried alone to find its own.
func nameVariables[C any](mistakes []error, prefix string, variables map[string]string, read []string) {
	if len(mistakes) == 0 {
		return
	}
	for _, name := range read {
		value, set := variables[name]
		if !set {
			continue
		}
		_, _, alone := parse[C](prefix, map[string]string{name: value})
		for _, err := range alone {
			cause, ok := errors.AsType[env.ParseError](err)
			if i := slices.IndexFunc(mistakes, func(m error) bool { return m.Error() == err.Error() }); ok && i >= 0 {
				if cause.Type == timeType {
					cause.Err = fmt.Errorf("%q is neither a date such as 2026-01-31 nor a time such as 2026-01-31T09:00:00Z", value)
				}
				mistakes[i] = fmt.Errorf("environment variable %q is not a valid %s: %w", name, cause.Type, cause.Err)
			}
		}
	}
}

// validate calls the Validate methods of v and of the structs within it, innermost first.
func validate(v reflect.Value, path string, incomplete bool) (mistakes []error) {
	if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
		return nil
	}
	for field, value := range v.Fields() {
		// An embedded struct's method is promoted, and so is called below.
		if field.IsExported() && !field.Anonymous {
			mistakes = append(mistakes, validate(value, path+field.Name+": ", incomplete)...)
		}
	}
	if validator, ok := reflect.TypeAssert[interface{ Validate() error }](v.Addr()); ok {
		if incomplete {
			// It may trip over a field that could not be filled, which is already reported.
			defer func() { _ = recover() }()
		}
		if err := validator.Validate(); err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s%w", path, err))
		}
	}
	return mistakes
}
