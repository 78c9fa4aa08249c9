package pipelines

import (
	"flag"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloestream/aloe/internal/seeded"
)

func TestMain(m *testing.M) {
	// The command line is parsed later, and so overrules these.
	for name, value := range map[string]string{"rapid.checks": "1500", "rapid.nofailfile": "true", "rapid.shrinktime": "10s"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func TestRandomPipelinesKeepTheGuarantees(t *testing.T) {
	// The report is kept apart from the failure, since a race need not show again when rapid
	// repeats the smallest plan.
	var shortest string
	t.Cleanup(func() {
		if shortest != "" {
			t.Log(shortest)
		}
	})
	seeded.Check(t, func(rt *rapid.T) {
		p := rapid.Custom(drawPlan).Draw(rt, "plan")
		if broken, text := try(t, p); broken != "" {
			if shortest == "" || len(text) < len(shortest) {
				shortest = text
			}
			rt.Fatalf("the rule about %s is broken", broken)
		}
	})
}

// try runs a plan, and returns a rule that was broken, if any, with its report.
func try(t *testing.T, p *plan) (rule, string) {
	history := runPlan(t, p)
	if found := check(p, history); len(found) > 0 {
		return found[0].rule, report(p, history, found[0])
	}
	return "", ""
}
