package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// addsUp is the annotation of a flag that may be given several times.
const addsUp = "aloe_adds_up"

var (
	errTwice = errors.New("the flag takes one value, and was given two")
	// errEmpty is usually an unset variable of the shell's. It must not select everything, or let
	// the environment choose another cluster.
	errEmpty = errors.New("it is empty")
)

// repeatable marks flags whose values add up. Those of pflag's slice types need no mark.
func repeatable(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		_ = flags.SetAnnotation(name, addsUp, []string{})
	}
}

// guardFlags puts a [guardedValue] on every flag of cmd and its subcommands.
func guardFlags(cmd *cobra.Command) {
	guard := func(f *pflag.Flag) {
		if _, done := f.Value.(*guardedValue); done {
			return
		}
		_, marked := f.Annotations[addsUp]
		_, isSlice := f.Value.(pflag.SliceValue)
		if isSlice && f.DefValue == "[]" {
			f.DefValue = "" // Help knows an empty list only by the type that is about to be hidden.
		}
		f.Value = &guardedValue{Value: f.Value, addsUp: marked || isSlice}
	}
	cmd.Flags().VisitAll(guard)
	cmd.PersistentFlags().VisitAll(guard)
	for _, sub := range cmd.Commands() {
		guardFlags(sub)
	}
}

// guardedValue refuses what pflag would silently misread: a second value that replaces the first,
// an empty text, and 0297 as an octal number.
type guardedValue struct {
	pflag.Value
	addsUp bool
	given  *string
}

func (v *guardedValue) Set(text string) error {
	switch kind := v.Type(); {
	case strings.HasPrefix(kind, "string") && strings.TrimSpace(text) == "":
		return errEmpty
	case strings.HasPrefix(strings.TrimPrefix(kind, "u"), "int"):
		n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 63)
		if err != nil {
			return errNumber
		}
		text = strconv.FormatUint(n, 10)
	}
	if v.given != nil && *v.given != text && !v.addsUp {
		return errTwice
	}
	v.given = &text
	err := v.Value.Set(text)
	if errors.Is(err, strconv.ErrRange) || errors.Is(err, strconv.ErrSyntax) && v.Type() != "bool" {
		return errNumber
	}
	return err
}

var errNumber = errors.New("write one number, from 0 up, in plain digits")

// setText is for a flag whose text must not be empty.
func setText(to *string) func(string) error {
	return func(text string) error {
		if text == "" {
			return errEmpty
		}
		*to = text
		return nil
	}
}
