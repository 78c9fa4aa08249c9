package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq/internal/ledger"
)

// ErrNoLetter means that a queue has no letter with some ID, or no longer has it.
var ErrNoLetter = errors.New("there is no such dead letter")

// maxLinked bounds each list of letters in a [History] or a [Related].
const maxLinked = 100

// ID is a letter's position in its queue.
type ID struct {
	Partition int32
	Offset    int64
}

// IDOf returns the ID of l.
func IDOf(l Letter) ID { return ID{l.Partition, l.Offset} }

// ParseID reads an ID such as "0:17".
func ParseID(text string) (ID, error) {
	before, after, _ := strings.Cut(strings.TrimSpace(text), ":")
	partition, partitionErr := strconv.ParseUint(before, 10, 31)
	offset, offsetErr := strconv.ParseUint(after, 10, 62)
	if partitionErr != nil || offsetErr != nil {
		return ID{}, fmt.Errorf("%.50q is not a partition and an offset, such as 0:17", text)
	}
	return ID{int32(partition), int64(offset)}, nil
}

func (id ID) String() string { return fmt.Sprintf("%d:%d", id.Partition, id.Offset) }

// Letter returns one letter, whatever its state. If there is none, the error wraps [ErrNoLetter].
func (q *Queue) Letter(ctx context.Context, id ID) (Letter, error) {
	for l, err := range q.Letters(ctx, Filter{State: AnyState, Partitions: []int32{id.Partition}, FromOffset: id.Offset, BeforeOffset: id.Offset + 1}) {
		return l, err
	}
	return Letter{}, fmt.Errorf("%w as %v", ErrNoLetter, id)
}

// History is what has happened to a letter, and to its message before it.
type History struct {
	// Changes are the statuses that the letter has had since it was open, the oldest first.
	Changes []Status
	// Earlier begins with the letter whose replay died as this one. The letter before that
	// follows, and so on, as far as the queue still has them.
	Earlier []Letter
}

// History returns the history of a letter of the queue. It reads only the states and the earlier letters.
func (q *Queue) History(ctx context.Context, l Letter) (h History, _ error) {
	v, err := q.locate(ctx, Filter{})
	if err != nil {
		return h, err
	}
	note := func(status Status) {
		if n := len(h.Changes); status.State != StateOpen && (n == 0 || h.Changes[n-1] != status) {
			h.Changes = append(h.Changes, status)
		}
	}
	at := ledger.PlaceOf(&l)
	v.states = &states{spans: v.spans, onChange: func() { note(v.states.table.Status(at)) }}
	if err := v.loadStates(ctx, Replay{}); err != nil {
		return h, err
	}
	v.states.fill(&l)
	note(l.Status)
	for seen := []ID{IDOf(l)}; len(h.Earlier) < maxLinked; {
		topic, id, linked := earlierOf(&l)
		within, ok := spanOf(v.spans, id.Partition)
		if !linked || !ok || id.Offset < within.start || id.Offset >= within.end || slices.Contains(seen, id) {
			break
		}
		found := false
		err := v.each(ctx, []span{{id.Partition, id.Offset, id.Offset + 1}}, func(earlier *Letter) error {
			l, found = *earlier, earlier.Topic == topic
			return q.decode(ctx, &l)
		})
		if err != nil || !found {
			return h, err
		}
		h.Earlier, seen = append(h.Earlier, l), append(seen, id)
	}
	return h, nil
}

// Related has the other letters that belong with one letter, up to 100 in each list.
type Related struct {
	// Duplicates hold the same source message. A replay sends only one of them.
	Duplicates []Letter
	// Later are the letters that its replays died as.
	Later []Letter
}

// Related reads the whole queue, and returns the letters that belong with l.
func (q *Queue) Related(ctx context.Context, l Letter) (r Related, _ error) {
	err := q.each(ctx, Filter{State: AnyState}, func(other *Letter) error {
		list := &r.Duplicates
		if topic, id, linked := earlierOf(other); linked && topic == l.Topic && id == IDOf(l) {
			list = &r.Later
		} else if !sameMessage(other, &l) {
			return nil
		}
		if len(*list) == maxLinked || IDOf(*other) == IDOf(l) {
			return nil
		}
		err := q.decode(ctx, other)
		*list = append(*list, *other)
		return err
	})
	return r, err
}

// linkTo returns the header by which a letter that dies again names l.
func linkTo(l *Letter) alo.Header {
	return alo.Header{Key: HeaderReplayedLetter, Value: []byte(l.Topic + "/" + IDOf(*l).String())}
}

// earlierOf returns the queue and the ID of the letter whose replay died as l.
func earlierOf(l *Letter) (topic string, _ ID, ok bool) {
	if l.Replays == 0 { // Any header is that of a message which was relayed.
		return "", ID{}, false
	}
	link, _ := alo.Message{Headers: l.FailureHeaders}.Header(HeaderReplayedLetter)
	topic, position, _ := strings.Cut(string(link), "/")
	id, err := ParseID(position)
	return topic, id, err == nil
}
