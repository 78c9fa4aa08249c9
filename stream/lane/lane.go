// Package lane describes the lanes of a source.
package lane

import "github.com/aloestream/aloe/stream/observe"

// Info describes a lane in logs, metrics and health.
type Info struct {
	// System is the kind of broker, such as "kafka" or "mqtt".
	System string
	// Topic is what the lane reads, and Group the consumer group, if there is one.
	Topic, Group string
	// Partition is -1 on a broker that has none.
	Partition int32
	// Progress, if set, is called from any goroutine to learn how far the lane has come.
	Progress func() observe.Progress
}
