package main

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/internal/testenv"
)

func TestNoFlagIsSilentlyReplacedOrMisread(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			name := cmd.CommandPath() + " --" + f.Name
			switch kind := f.Value.Type(); kind {
			case "string", "stringSlice":
				assert.ErrorIs(t, f.Value.Set(""), errEmpty, name)
			case "int", "int32", "int64", "uint", "uint64":
				assert.ErrorIs(t, f.Value.Set("1 2"), errNumber, name)
				require.NoError(t, f.Value.Set("010"), name)
				assert.Equal(t, "10", f.Value.String(), name)
			}
			if value := f.Value.(*guardedValue); !value.addsUp {
				_ = value.Set("1")
				assert.ErrorIs(t, value.Set("0"), errTwice, name)
			}
		})
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	root := newRoot()
	guardFlags(root)
	check(root)
}

func TestHelpShowsNoEmptyDefault(t *testing.T) {
	help := (&world{t: t}).aloe(0, "group", "seek", "--help")
	assert.NotContains(t, help, "(default")
}

func TestFiltersTakeWhatListPrints(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	records := []*kgo.Record{w.letter("orders", 0, "m"), w.letter("refunds", 1, "m"), w.letter("stock", 2, "m")}
	records[1].Key, records[2].Key = append(bytes.Repeat([]byte{0xFE}, 15), '\n'), bytes.Repeat([]byte{0xFE}, 64)
	require.NoError(t, w.ProduceTo(0, records...))
	rows := strings.Split(w.run(0, "list"), "\n")
	key := strings.Fields(rows[2])[4]
	assert.Contains(t, w.run(0, "show", "--key", key), "Key       "+key+"\nValue     1\n")
	assert.Contains(t, w.run(exitUsage, "show", "--key", strings.Fields(rows[3])[4]), "cut short")

	assert.Contains(t, w.run(0, "summary", "--source", "orders,refunds"), "2 dead letters")
	assert.Contains(t, w.run(0, "summary", "--source", "orders", "--source", "stock", "--header", "trace=abc"), "2 dead letters")
	assert.Contains(t, w.run(exitUsage, "show", "0:1", "--offset", "2"), "leave out")
	assert.Contains(t, w.aloe(exitUsage, "group", "seek", "pricing", "--to", "1M"), "months or minutes")
}

func TestAnOversizedSettingIsRefused(t *testing.T) {
	huge := writeFile(t, "")
	require.NoError(t, os.Truncate(huge, 5<<20))
	w := newWorld(t, testenv.Kafka(t))
	for _, args := range [][]string{
		{"--sasl-password-file", huge}, {"--tls-ca-file", huge}, {"--tls-cert-file", huge, "--tls-key-file", huge}, {"-F", huge},
		{"-F", writeFile(t, "security.protocol=SSL\nssl.truststore.location="+huge)},
	} {
		assert.Contains(t, w.run(exitUsage, "list", args...), "larger than 4 MiB", args)
	}
}
