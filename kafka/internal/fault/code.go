package fault

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/aloestream/aloe/stream/broker"
)

// withCode lets telemetry name the error code of Kafka that err wraps.
func withCode(err error) error {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return broker.WithCode(err, refusal.Message)
	}
	return err
}
