package mqtt

import (
	"bufio"
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/mqtt/internal/session"
)

// overTheWire returns m as a subscriber gets it.
func overTheWire(t *testing.T, m *Message) *Message {
	t.Helper()
	srv := new(session.Server)
	encoded, err := m.encode(srv)
	require.NoError(t, err)
	p, err := session.ReadPacket(bufio.NewReader(bytes.NewReader(encoded.WithID(1))), 1<<28)
	require.NoError(t, err)
	publish, err := srv.ParsePublish(p, "")
	require.NoError(t, err)
	got := messageOf(publish)
	for _, u := range got.UserProperties {
		require.False(t, illegal(u), "%q", u)
	}
	return &got
}

func header(key, value string) alo.Header { return alo.Header{Key: key, Value: []byte(value)} }

// Dead letters are stored in this form, so it must not change.
func TestStoredFormOfAKafkaRecord(t *testing.T) {
	record := alo.Message{Key: []byte("k\x00\xff%é"), Headers: []alo.Header{
		header("plain", "100% é"),
		header("empty", ""),
		{Key: "nil"},
		header("binary", "\x01a\xfe%"),
		header("line\nbreak", "v\u0085\uffff"),
		header("aloe-key", "mine"),
		header("plain", "again"),
	}}
	stored := overTheWire(t, fromSource(record, "dead"))
	assert.Equal(t, []UserProperty{
		{"aloe-key", "k%00%FF%25é"},
		{"aloe-null-payload", "true"},
		{"plain", "100% é"},
		{"empty", ""},
		{"aloe-null:nil", ""},
		{"aloe-escaped:binary", "%01a%FE%25"},
		{"aloe-escaped:line%0Abreak", "v%C2%85%EF%BF%BF"},
		{"aloe-escaped:aloe-key", "mine"},
		{"plain", "again"},
	}, stored.UserProperties)
	record.Position = alo.Position{System: "mqtt", Topic: "dead", Partition: -1, Offset: -1}
	assert.Equal(t, record, stored.Source())
}

func TestStoredFormOfProperties(t *testing.T) {
	m := &Message{
		Topic: "a", Payload: []byte("text"), QoS: AtLeastOnce, UserProperties: []UserProperty{{"k", "v"}},
		ContentType: "text/plain", ResponseTopic: "reply", CorrelationData: []byte{0, 0xff}, PayloadIsText: true, Expiry: time.Minute,
	}
	assert.Equal(t, []alo.Header{
		header("mqtt-content-type", "text/plain"),
		header("mqtt-response-topic", "reply"),
		header("mqtt-correlation-data", "\x00\xff"),
		header("mqtt-payload-format", "1"),
		header("mqtt-message-expiry", "60"),
		header("k", "v"),
	}, m.Source().Headers)
	assert.Equal(t, m, overTheWire(t, fromSource(m.Source(), "a")))
}

func TestLongValueIsContinued(t *testing.T) {
	record := alo.Message{Value: []byte{}, Headers: []alo.Header{header("trace", strings.Repeat("é", 40_000))}}
	stored := overTheWire(t, fromSource(record, "dead"))
	assert.Equal(t, []UserProperty{
		{"aloe-escaped:trace", strings.Repeat("é", 32_767)},
		{"aloe-continued", strings.Repeat("é", 40_000-32_767)},
	}, stored.UserProperties)
	assert.Equal(t, record.Headers, stored.Source().Headers)
}

func TestForeignPropertiesWithReservedKeysAreKept(t *testing.T) {
	m := &Message{Payload: []byte("x"), UserProperties: []UserProperty{
		{"aloe-continued", "a"}, {"aloe-key", "%zz"}, {"aloe-null-payload", "true"}, {"aloe-null:a", "b"}, {"aloe-escaped:%", ""},
	}}
	source := m.Source()
	assert.Nil(t, source.Key)
	assert.Equal(t, m.Payload, source.Value)
	require.Len(t, source.Headers, len(m.UserProperties))
	assert.Equal(t, source.Headers, overTheWire(t, fromSource(source, "a")).Source().Headers)
}

func FuzzSourceRoundTrip(f *testing.F) {
	f.Add([]byte("key"), []byte("value"), "name", []byte("text"), byte(0))
	f.Add([]byte{}, []byte{0xff}, "mqtt-payload-format", []byte("1"), byte(1))
	f.Add([]byte("%"), []byte{}, "mqtt-response-topic", []byte("#"), byte(2))
	f.Add([]byte{0}, []byte{}, "mqtt-message-expiry", []byte("+1"), byte(0))
	f.Add([]byte{0}, []byte{}, "aloe-continued", []byte("%41"), byte(4))
	f.Fuzz(func(t *testing.T, key, value []byte, name string, text []byte, nils byte) {
		if len(name) > 1000 {
			t.Skip()
		}
		for i, field := range []*[]byte{&key, &value, &text} {
			if *field = append([]byte{}, *field...); nils>>i&1 == 1 {
				*field = nil
			}
		}
		want := alo.Message{Key: key, Value: value, Headers: []alo.Header{{Key: name, Value: text}, {Key: name, Value: text}}}
		got := overTheWire(t, fromSource(want, "a")).Source()
		got.Position = want.Position
		assert.Equal(t, want, got)
	})
}

// FuzzUserProperties checks that no properties from another client cause a panic.
func FuzzUserProperties(f *testing.F) {
	f.Add("aloe-key", "%", "aloe-continued", "41")
	f.Add("aloe-null:", "", "aloe-escaped:%zz", "v")
	f.Fuzz(func(t *testing.T, key1, value1, key2, value2 string) {
		m := Message{UserProperties: []UserProperty{{key1, value1}, {key2, value2}}}
		assert.LessOrEqual(t, len(m.Source().Headers), 2)
	})
}

func TestFilterMatching(t *testing.T) {
	for filter, topics := range map[string]map[string]bool{
		"a/b":          {"a/b": true, "a": false, "a/b/": false, "A/b": false},
		"a/+":          {"a/b": true, "a/": true, "a": false, "a/b/c": false},
		"a/#":          {"a": true, "a/b/c": true, "b": false},
		"#":            {"a": true, "/": true, "$SYS/a": false},
		"+/a":          {"/a": true, "$SYS/a": false},
		"$SYS/#":       {"$SYS/a": true},
		"$share/g/a/#": {"a/b": true, "g/a/b": false},
	} {
		require.NoError(t, checkFilter(filter))
		for topic, want := range topics {
			assert.Equal(t, want, matches(filter, topic), "%s on %s", filter, topic)
		}
	}
}
