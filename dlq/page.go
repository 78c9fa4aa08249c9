package dlq

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/alo"
)

// Page is the newest of the letters that a filter selects.
type Page struct {
	Letters []Letter
	// Older is the filter's Scope.Ends for the next page, or nil if this is the last.
	Older Ends
}

// Newest returns up to n of the letters that f selects, the newest first. Those of one partition
// are in the reverse order of their offsets, whatever their times. It reads each partition
// backwards, and only as far as it must, so a page is quick unless few letters match.
func (q *Queue) Newest(ctx context.Context, f Filter, n int) (Page, error) {
	if n < 1 {
		return Page{}, configError("a page of %d letters is empty", n)
	}
	v, err := q.view(ctx, f)
	if err != nil {
		return Page{}, err
	}
	progress := q.meter(v.spans)
	var page Page
	var newest []rankedLetter
	for i, s := range v.spans {
		// One more than a page shows whether there is another.
		found, err := v.lastOf(ctx, s, n+1, func(read int64) { progress(i, s.start+read) })
		if err != nil {
			return Page{}, err
		}
		newest = append(newest, ranked(found)...)
		slices.SortStableFunc(newest, func(a, b rankedLetter) int { return b.rank.Compare(a.rank) })
		for _, left := range newest[min(n, len(newest)):] {
			if page.Older == nil {
				page.Older = Ends{}
			}
			page.Older[left.Partition] = max(page.Older[left.Partition], left.Offset+1)
		}
		newest = newest[:min(n, len(newest))]
	}
	for _, l := range newest {
		if err := q.decode(ctx, &l.Letter); err != nil {
			return Page{}, err
		}
		page.Letters = append(page.Letters, l.Letter)
	}
	return page, nil
}

// rankedLetter has the earliest time of a letter and those after it in its partition. In the order
// of that, a page takes the last letters of each partition, and so the next page can begin at offsets.
type rankedLetter struct {
	Letter
	rank time.Time
}

// ranked takes the letters of one partition, the last first.
func ranked(letters []Letter) []rankedLetter {
	list := make([]rankedLetter, len(letters))
	for i, l := range letters {
		if list[i] = (rankedLetter{l, l.Time}); i > 0 && list[i-1].rank.Before(l.Time) {
			list[i].rank = list[i-1].rank
		}
	}
	return list
}

// lastOf returns up to n of the selected letters at the end of a span, the last first. It reads ever
// longer stretches backwards, and tells progress how many offsets it has read.
func (v view) lastOf(ctx context.Context, s span, n int, progress func(read int64)) (found []Letter, _ error) {
	const growth = 8
	end, queue := s.end, *v.Queue
	queue.OnProgress = func(done, _ int64) { progress(s.end - end + done) }
	v.Queue = &queue
	for length := growth * int64(n); end > s.start && len(found) < n; length *= growth {
		stretch := span{s.partition, max(end-length, s.start), end}
		var last []Letter
		err := v.each(ctx, []span{stretch}, func(l *Letter) error {
			if v.matcher.State.Includes(l.Status.State) {
				last = append(last[max(len(found)+len(last)+1-n, 0):], detached(*l))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		slices.Reverse(last)
		found, end = append(found, last...), stretch.start
	}
	return found, nil
}

// detached returns l with bytes of its own, so that it keeps no fetch in memory.
func detached(l Letter) Letter {
	l.Key, l.Value = bytes.Clone(l.Key), bytes.Clone(l.Value)
	for _, headers := range []*[]alo.Header{&l.Headers, &l.FailureHeaders} {
		*headers = slices.Clone(*headers)
		for i, h := range *headers {
			(*headers)[i] = alo.Header{Key: strings.Clone(h.Key), Value: bytes.Clone(h.Value)}
		}
	}
	return l
}
