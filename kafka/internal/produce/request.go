package produce

import (
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
)

// mendingConn mends produce requests that have null in place of a batch. franz-go writes that for
// a batch that has failed since it was put in the request, as those behind a refused one do. Apache
// Kafka never answers such a request, which stops the connection for 20 s. An empty batch is refused at once.
type mendingConn struct{ net.Conn }

// mendingDialer wraps the dialer of a client that has the user's options.
func mendingDialer(plain *kgo.Client) cluster.Dialer {
	return cluster.WrapConns(plain.OptValue(kgo.Dialer).(cluster.Dialer), func(conn net.Conn) net.Conn { return mendingConn{conn} })
}

func (c mendingConn) Write(request []byte) (int, error) {
	return c.Conn.Write(withoutNullBatches(request))
}

// withoutNullBatches returns a request of the same length: the one that it was given, or a mended copy.
func withoutNullBatches(request []byte) []byte {
	if !cluster.IsProduce(request) {
		return request
	}
	header := kbin.Reader{Src: request[6:]}
	body := kmsg.ProduceRequest{Version: header.Int16()}
	header.Int32()                // the correlation ID
	header.UnsafeNullableString() // the client ID
	if body.IsFlexible() {
		kmsg.SkipTags(&header)
	}
	if !header.Ok() || body.UnsafeReadFrom(header.Src) != nil {
		return request
	}
	mended := false
	for _, topic := range body.Topics {
		for i := range topic.Partitions {
			if batch := &topic.Partitions[i].Records; *batch == nil {
				*batch, mended = []byte{}, true
			}
		}
	}
	if !mended {
		return request
	}
	return body.AppendTo(slices.Clone(request[:len(request)-len(header.Src)]))
}
