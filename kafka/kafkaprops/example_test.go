package kafkaprops_test

import (
	"fmt"
	"log"

	"github.com/aloestream/aloe/kafka/kafkaprops"
)

func ExampleLoad() {
	cluster, err := kafkaprops.Load("testdata/client.properties")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cluster)
	// Output: {brokers [kafka-1:9093 kafka-2:9093], TLS true, SASL SCRAM-SHA-512, 2 options}
}
