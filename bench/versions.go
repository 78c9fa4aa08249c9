package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
)

func hardware() string {
	return fmt.Sprintf("%d cores of %s, %.0f GiB, %s/%s", runtime.NumCPU(), procField("/proc/cpuinfo", "model name"),
		float64(procBytes("/proc/meminfo", "MemTotal"))/(1<<30), runtime.GOOS, runtime.GOARCH)
}

// currentCommit names the checkout's commit, and says if its code has been changed since.
func currentCommit(ctx context.Context) string {
	commit, err := output(program(ctx, "git", "rev-parse", "--short", "HEAD"))
	if err != nil {
		return "(unknown)"
	}
	name := strings.TrimSpace(string(commit))
	if changed, err := output(program(ctx, "git", "-C", "..", "status", "--porcelain", "--", "*.go", "*.java", "*.xml", "*go.mod")); err != nil || len(changed) > 0 {
		name += " with changes"
	}
	return name
}

func moduleVersions() map[string]string {
	names := map[string]string{
		"github.com/twmb/franz-go":                    "franz-go",
		"github.com/twmb/avro":                        "twmb/avro",
		"github.com/ThreeDotsLabs/watermill":          "Watermill",
		"github.com/ThreeDotsLabs/watermill-kafka/v3": "watermill-kafka",
		"github.com/ThreeDotsLabs/watermill-amqp/v3":  "watermill-amqp",
		"github.com/rabbitmq/amqp091-go":              "amqp091-go",
		"github.com/aws/aws-sdk-go-v2/service/sqs":    "aws-sdk-go-v2/service/sqs",
		"github.com/IBM/sarama":                       "Sarama",
		"github.com/reactivex/rxgo/v2":                "RxGo",
		"github.com/destel/rill":                      "rill",
		"github.com/samber/ro":                        "samber/ro",
		"github.com/eclipse/paho.golang":              "paho.golang",
		"go.opentelemetry.io/otel/sdk":                "OpenTelemetry",
	}
	versions := map[string]string{"Go": strings.TrimPrefix(runtime.Version(), "go")}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if name, ok := names[module.Path]; ok {
				versions[name] = strings.TrimPrefix(module.Version, "v")
			}
		}
	}
	return versions
}

func versionIn(text []byte, pattern string) string {
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return "(unknown)"
}

func pomVersion(file, artifact string) string {
	pom, _ := os.ReadFile(file)
	return versionIn(pom, regexp.QuoteMeta(artifact)+`</artifactId>\s*<version>([^<]+)`)
}

func programVersion(ctx context.Context, name, flag string) string {
	printed, _ := program(ctx, name, flag).CombinedOutput() // Mosquitto exits with 3
	return versionIn(printed, `version "?([\d.]+)`)
}
