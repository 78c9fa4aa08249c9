package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// completionTimeout is how long the user's shell is kept waiting for the cluster.
const completionTimeout = 2 * time.Second

func (c *connection) completeQueue(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if isPath(prefix) {
		return completeDirectory(cmd, args, prefix)
	}
	return c.completeAnyTopic(cmd, nil, prefix)
}

func (c *connection) completeAnyTopic(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return c.complete(cmd.Context(), prefix, func(ctx context.Context, admin *kadm.Client) []string {
		topics, _ := admin.ListTopics(ctx)
		return topics.Names()
	}), cobra.ShellCompDirectiveNoFileComp
}

func (c *connection) completeGroup(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return c.complete(cmd.Context(), prefix, func(ctx context.Context, admin *kadm.Client) []string {
		groups, _ := admin.ListGroups(ctx)
		return groups.Groups()
	}), cobra.ShellCompDirectiveNoFileComp
}

// complete offers the names that list finds in the cluster, if it answers soon.
func (c *connection) complete(ctx context.Context, prefix string, list func(context.Context, *kadm.Client) []string) []string {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	b, err := c.resolve()
	if err != nil {
		return nil
	}
	config, err := b.Kafka.Reach(ctx)
	if err != nil {
		return nil
	}
	options, err := config.ClientOptions()
	if err != nil {
		return nil
	}
	client, err := kgo.NewClient(append(options, kgo.RequestRetries(0), kgo.WithContext(ctx))...)
	if err != nil {
		return nil
	}
	defer client.Close()
	// A group's name can hold any character, and the shell would print it as it is.
	return slices.DeleteFunc(list(ctx, kadm.NewClient(client)), func(name string) bool { return !strings.HasPrefix(name, prefix) || escape(name) != name })
}
