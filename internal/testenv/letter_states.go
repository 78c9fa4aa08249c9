package testenv

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// MarkReplayed creates the state topic of a dead-letter topic, and returns its name. It fills it as a
// replay of nine letters in ten does at the default rate, which would itself take hours for millions.
func MarkReplayed(ctx context.Context, client *kgo.Client, topic string) (states string, _ error) {
	const batch, fingerprintBytes = 100, 12
	states, admin := topic+".aloe-state", kadm.NewClient(client)
	ends, err := admin.ListEndOffsets(ctx, topic)
	if err = cmp.Or(err, ends.Error()); err != nil {
		return "", err
	}
	if _, err := admin.CreateTopic(ctx, 1, 1, map[string]*string{"cleanup.policy": new("compact")}, states); err != nil {
		return "", err
	}
	sent, at := kgo.AbortingFirstErrPromise(client), time.Now().UTC()
	write := func(key string, value []byte) {
		client.Produce(ctx, &kgo.Record{Topic: states, Key: []byte(key), Value: value}, sent.Promise())
	}
	for partition, end := range ends[topic] {
		for next := int64(0); next < end.Offset; at = at.Add(100 * time.Millisecond) {
			var offsets []byte
			letters := int64(0)
			for ; letters < batch && next < end.Offset; next += 10 {
				last := min(next+9, end.Offset) - 1
				offsets, letters = fmt.Appendf(offsets, ",%d-%d", next, last), letters+last-next+1
			}
			fingerprints, ticket := make([]byte, letters*fingerprintBytes), "lock/"+rand.Text()
			_, _ = rand.Read(fingerprints)
			write(ticket, []byte(`{"aloe_state":1}`))
			write("change/"+rand.Text(), fmt.Appendf(nil,
				`{"aloe_state":1,"state":"replayed","time":%q,"note":"fixed","partition":%d,"offsets":%q,"times":[0,%d],"fingerprints":%q}`,
				at.Format(time.RFC3339Nano), partition, offsets[1:], at.UnixMilli(), base64.StdEncoding.EncodeToString(fingerprints)))
			write(ticket, nil)
		}
	}
	return states, sent.Err()
}
