package streamenv_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream/streamenv"
)

type limits struct {
	Keep   time.Duration            `env:"KEEP"`
	Bytes  int64                    `env:"BYTES"`
	Small  int32                    `env:"SMALL"`
	On     bool                     `env:"ON"`
	Sizes  []int                    `env:"SIZES"`
	Tiers  map[string]time.Duration `env:"TIERS"`
	Places []string                 `env:"PLACES"`
	Until  time.Time                `env:"UNTIL"`
}

func TestUnitsAndLists(t *testing.T) {
	for name, value := range map[string]string{
		"KEEP": "7d12h", "BYTES": "4GiB", "SMALL": "1.5 kB", "ON": "Yes", "SIZES": "1 2 3, 64 Mi 5",
		"TIERS": "a:10s b:1d c:1m, New York: 1w", "PLACES": "living room/#, gate 7", "UNTIL": "2026-01-31",
	} {
		t.Setenv("APP_IN_"+name, value)
	}
	got, err := streamenv.Load[struct {
		In limits `envPrefix:"IN_"`
	}]("APP_")
	require.NoError(t, err)
	assert.Equal(t, limits{
		Keep: 180 * time.Hour, Bytes: 4 << 30, Small: 1500, On: true, Sizes: []int{1, 2, 3, 64 << 20, 5},
		Tiers:  map[string]time.Duration{"a": 10 * time.Second, "b": 24 * time.Hour, "c": time.Minute, "New York": 168 * time.Hour},
		Places: []string{"living room/#", "gate 7"}, Until: time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC),
	}, got.In)
}

func TestAmbiguousValuesAreRefused(t *testing.T) {
	for _, c := range [][3]string{
		{"KEEP", "30", "such as 500ms"}, {"KEEP", "1M", "such as 500ms"}, {"BYTES", "5m", "such as 64MiB"},
		{"BYTES", "1,5MB", "such as 64MiB"}, {"SMALL", "2GiB", "out of range"}, {"BYTES", "99999999TiB", "out of range"},
		{"ON", "maybe", "neither true nor false"}, {"UNTIL", "31.1.2026", "such as 2026-01-31"},
	} {
		t.Run(c[1], func(t *testing.T) {
			t.Setenv("APP_"+c[0], c[1])
			_, err := streamenv.Load[limits]("APP_")
			assert.ErrorContains(t, err, "APP_"+c[0])
			assert.ErrorContains(t, err, c[2])
		})
	}
}
