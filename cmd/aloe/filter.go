package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/dlq"
)

func addFilterFlags(cmd *cobra.Command, filter *dlq.Filter) {
	f := cmd.Flags()
	add := func(name, usage string, set func(string) error) {
		f.Func(name, usage, set)
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions)
	}
	add("reason", "only letters whose reason contains this `text`", setText(&filter.Reason))
	add("error", "only letters whose error contains this `text`", setText(&filter.Error))
	add("source", "only letters that first came from this `topic`", setText(&filter.Source))
	f.BoolVar(&filter.UnknownSource, "unknown-source", false, "only letters that name no source")
	add("key", "only letters with this `key`", func(text string) error {
		if filter.Key != nil && string(filter.Key) != text {
			return errTwice
		}
		filter.Key = append([]byte{}, text...)
		return nil
	})
	add("value", "only letters whose value contains this `text`", setText(&filter.Value))
	add("since", "only letters from this `time` on: 2h, 7d, 2026-03-01T14:30:00Z", setMoment(&filter.Since))
	add("until", "only letters before this `time`", setMoment(&filter.Until))
	add("partition", "only these partitions of the dead-letter topic: a `list` such as 0,2", addPartitions(&filter.Partitions))
	add("offset", "only this `range` of offsets, ends included: 5, 5-9, 5- or -9", func(text string) error {
		return setOffsets(filter, text)
	})
}

var errTwice = errors.New("the flag takes one value, and was given two")

// setText refuses an empty value, such as an unset variable of the shell's, which would select everything.
func setText(to *string) func(string) error {
	return func(text string) error {
		switch {
		case text == "":
			return errors.New("it is empty")
		case *to != "" && *to != text:
			return errTwice
		}
		*to = text
		return nil
	}
}

func addPartitions(to *[]int32) func(string) error {
	return func(text string) error {
		for item := range strings.SplitSeq(text, ",") {
			p, err := strconv.ParseUint(strings.TrimSpace(item), 10, 31)
			if err != nil {
				return errors.New("write numbers, such as 0,2")
			}
			*to = append(*to, int32(p))
		}
		return nil
	}
}

func setMoment(to *dlq.Moment) func(string) error {
	return func(text string) (err error) {
		*to, err = dlq.ParseMoment(text)
		return err
	}
}

func setOffsets(filter *dlq.Filter, text string) error {
	first, last, isRange := strings.Cut(strings.ReplaceAll(text, " ", ""), "-")
	if !isRange {
		last = first
	}
	from, fromErr := strconv.ParseUint(first, 10, 62)
	to, toErr := strconv.ParseUint(last, 10, 62)
	if first+last == "" || first != "" && fromErr != nil || last != "" && toErr != nil {
		return errors.New("write 5, 5-9, 5- or -9")
	}
	if filter.FromOffset, filter.BeforeOffset = int64(from), 0; last != "" {
		filter.BeforeOffset = int64(to) + 1
	}
	return nil
}
