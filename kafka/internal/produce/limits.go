package produce

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/record"
)

// This file learns the size limits that a cluster does not state.

const (
	// defaultBatchBytes is for a topic whose configuration the client may not read.
	defaultBatchBytes = 1_000_012
	minBatchBytes     = 512 // franz-go's least

	minRequestBytes = 16 << 10
	// hangUpsToBelieve is how often in a row a broker must hang up on requests of some size before
	// that size is taken for the cause. It takes ten times as many for a size that has worked before.
	hangUpsToBelieve = 3
	// Hang-ups that are closer together than minHangUpGap are one broken network, and those that
	// are further apart than maxHangUpGap are unrelated.
	minHangUpGap = 100 * time.Millisecond
	maxHangUpGap = 30 * time.Second
)

// batchLimit estimates a topic's max.message.bytes from the sizes of compressed batches. The zero value is ready.
type batchLimit struct {
	mu             sync.Mutex
	taken, refused int // the largest and the smallest, or 0
}

func (l *batchLimit) noteTaken(recordBytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.taken = max(l.taken, recordBytes+record.BatchHeaderBytes); l.taken >= l.refused {
		l.refused = 0 // the limit has been raised
	}
}

// noteRefusal ignores all but a broker's refusal of a batch as too large, whose size franz-go gives only in words.
func (l *batchLimit) noteRefusal(err error) {
	if !errors.Is(err, kerr.MessageTooLarge) {
		return
	}
	var size int
	_, words, _ := strings.Cut(err.Error(), ", compressed_bytes=")
	if n, _ := fmt.Sscanf(words, "%d", &size); n == 0 {
		return
	}
	size += record.BatchHeaderBytes
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refused = min(cmp.Or(l.refused, size), size); l.taken >= l.refused {
		l.taken = 0 // the limit has been lowered
	}
}

// estimate is never under half of the true limit, and at least halves until batches fit. It
// begins with assumed.
func (l *batchLimit) estimate(assumed int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refused == 0 {
		return assumed
	}
	return min(max(l.taken, l.refused/2), assumed)
}

// requestLimit estimates the brokers' socket.request.max.bytes. A broker closes the connection at
// a larger request, and franz-go would send that request again until its records time out.
type requestLimit struct {
	bytes   atomic.Int32
	lowered func()

	mu         sync.Mutex
	answered   int // the largest request that has been
	suspect    int // the smallest of the requests that were hung up on in a row
	hangUps    int
	lastHangUp time.Time
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (l *requestLimit) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if kmsg.Key(key) != kmsg.Produce || e2e.Err() != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.answered = max(l.answered, e2e.BytesWritten); e2e.BytesWritten >= l.suspect {
		l.hangUps = 0
	}
}

func (l *requestLimit) noteHangUp(size int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch gap := time.Since(l.lastHangUp); {
	case size <= minRequestBytes || size > int(l.bytes.Load()) || gap < minHangUpGap:
		return
	case l.hangUps == 0 || gap > maxHangUpGap:
		l.hangUps, l.suspect = 0, size
	}
	l.hangUps, l.suspect, l.lastHangUp = l.hangUps+1, min(l.suspect, size), time.Now()
	if l.hangUps >= 10*hangUpsToBelieve {
		l.answered = 0
	}
	if l.hangUps >= hangUpsToBelieve && l.answered < l.suspect {
		l.hangUps = 0
		l.bytes.Store(int32(max(l.suspect/2, l.answered, minRequestBytes)))
		l.lowered()
	}
}

// watchedConn reports hang-ups. A hook would not do, since it does not learn the size of a request
// that was cut short.
type watchedConn struct {
	net.Conn
	limit      *requestLimit
	unanswered atomic.Int64 // the size of the largest produce request since the broker last said anything
}

func (c *watchedConn) Write(request []byte) (int, error) {
	if size := int64(len(request)); cluster.IsProduce(request) && size > c.unanswered.Load() {
		c.unanswered.Store(size)
	}
	n, err := c.Conn.Write(request)
	if err != nil {
		c.end(err)
	}
	return n, err
}

func (c *watchedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if err != nil {
		c.end(err)
	} else {
		c.unanswered.Store(0)
	}
	return n, err
}

func (c *watchedConn) Close() error {
	c.unanswered.Store(0)
	return c.Conn.Close()
}

func (c *watchedConn) end(err error) {
	if size := c.unanswered.Swap(0); !errors.Is(err, net.ErrClosed) && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.limit.noteHangUp(int(size))
	}
}
