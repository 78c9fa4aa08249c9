package cluster

import (
	"context"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ShareLags has how many records a share group has yet to finish in each of its partitions.
// The zero value knows of none. It is safe for concurrent use.
type ShareLags struct{ last atomic.Pointer[Offsets] }

// Refresh asks the cluster. What that does not tell is then unknown, as is everything of a group of another kind.
func (s *ShareLags) Refresh(ctx context.Context, client *kgo.Client, group string) {
	request := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group}}}
	response, err := request.RequestWith(ctx, client)
	lags := Offsets{}
	for i := 0; err == nil && i < len(response.Groups); i++ {
		for _, t := range response.Groups[i].Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					lags[PartitionID{t.Topic, p.Partition}] = p.Lag
				}
			}
		}
	}
	s.last.Store(&lags)
}

// Of returns the lag of a partition, or -1 if it is unknown.
func (s *ShareLags) Of(id PartitionID) int64 {
	if lags := s.last.Load(); lags != nil {
		if lag, known := (*lags)[id]; known {
			return lag
		}
	}
	return -1
}
