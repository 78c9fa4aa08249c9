package streamenv_test

import (
	"fmt"
	"log"
	"os"
	"time"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream/streamenv"
)

func ExampleLoad() {
	type config struct {
		Cluster kafka.Config
		Wait    time.Duration `env:"WAIT" envDefault:"1s"`
		Buffer  int           `env:"BUFFER"`
	}
	for name, value := range map[string]string{"EXAMPLE_BROKERS": "kafka-1:9092,kafka-2:9092", "EXAMPLE_BUFFER": "2KiB"} {
		if err := os.Setenv(name, value); err != nil {
			log.Fatal(err)
		}
		defer os.Unsetenv(name)
	}

	cfg, err := streamenv.Load[config]("EXAMPLE_")
	fmt.Println(cfg.Cluster.Brokers, cfg.Wait, cfg.Buffer, err)
	// Output: [kafka-1:9092 kafka-2:9092] 1s 2048 <nil>
}
