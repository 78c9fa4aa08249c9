package main

import (
	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/dlq"
)

func addFilterFlags(cmd *cobra.Command, filter *dlq.Filter) {
	f := cmd.Flags()
	add := func(name, usage string) {
		f.Func(name, usage, func(text string) error { return filter.Set(name, text) })
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions)
	}
	f.Func("state", "only letters in this `state`: open (the default), replayed, dismissed or all", func(text string) error { return filter.Set("state", text) })
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions([]string{"open", "replayed", "dismissed", "all"}, cobra.ShellCompDirectiveNoFileComp))
	add("reason", "only letters whose reason contains this `text`")
	add("error", "only letters whose error, or a cause of it, contains this `text`")
	add("source", "only letters that first came from these topics: a `list` such as orders,refunds")
	f.BoolVar(&filter.UnknownSource, "unknown-source", false, "only letters that name no source")
	add("key", "only letters with this `key`, as list prints it")
	add("value", "only letters whose value contains this `text`")
	add("field", "only letters whose JSON has this `path=value`, such as customer.id=42")
	add("header", "only letters with this header: `name=value`, or a name alone")
	add("since", "only letters from this `time` on: 2h, 7d, 2026-03-01T14:30:00Z")
	add("until", "only letters before this `time`")
	f.BoolVar(&filter.SourceTime, "source-time", false, "apply --since and --until to the source's time, which Connect and Streams keep")
	add("partition", "only these partitions of the dead-letter topic: a `list` such as 0,2")
	add("offset", "only this `range` of offsets, ends included: 5, 5-9, 5- or -9")
	repeatable(f, "source", "field", "header", "partition")
}
