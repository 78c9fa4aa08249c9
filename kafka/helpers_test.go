package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

const waitLimit = 40 * time.Second

var (
	errBad  = errors.New("bad record")
	errDown = errors.New("the database is down")
	quiet   = stream.WithLogger(slog.New(slog.DiscardHandler))
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a cluster, and a group on it, for one test.
type world struct {
	testing.TB
	cluster *kafkatest.Cluster
	config  kafka.Config
	group   string
}

func newWorld(t testing.TB, cluster *kafkatest.Cluster) *world {
	config := kafka.Config{Brokers: cluster.Brokers(), Options: cluster.ClientOptions()}
	return &world{TB: t, cluster: cluster, config: config, group: testenv.Name(t, "group")}
}

// anyBroker is for a test that passes on the embedded cluster and on Apache Kafka.
func anyBroker(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, testenv.Kafka(t)).with(kgo.HeartbeatInterval(100 * time.Millisecond))
}

// virtual runs a test on the embedded cluster in virtual time.
func virtual(t *testing.T, test func(*world)) { virtualAt(t, time.Time{}, test) }

// virtualAt is virtual with the clock moved on to the given time.
func virtualAt(t *testing.T, now time.Time, test func(*world)) {
	if len(testenv.KafkaBrokers()) > 0 {
		t.Skip("it uses no real broker, so make test and make race run it")
	}
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(now))
		// Each client would otherwise compress and push its metrics twice in every virtual minute.
		test(newWorld(t, kafkatest.New(t, kafkatest.WithVirtualNetwork()).WithClientOptions(kgo.DisableClientMetrics())))
	})
}

func (w *world) with(options ...kgo.Opt) *world {
	changed := *w
	changed.config.Options = slices.Concat(w.config.Options, options)
	return &changed
}

// topic creates a topic, with configs as pairs of key and value.
func (w *world) topic(partitions int32, configs ...string) string {
	w.Helper()
	name, values := testenv.Name(w, "topic"), map[string]string{}
	for pair := range slices.Chunk(configs, 2) {
		values[pair[0]] = pair[1]
	}
	require.NoError(w, w.cluster.CreateTopic(name, partitions, values))
	return name
}

func (w *world) produce(topic string, partition int32, values ...string) {
	w.Helper()
	records := make([]*kafka.Record, len(values))
	for i, value := range values {
		records[i] = &kafka.Record{Topic: topic, Value: []byte(value)}
	}
	require.NoError(w, w.cluster.ProduceTo(partition, records...))
}

// filled creates a topic of one partition with the values.
func (w *world) filled(values ...string) string {
	w.Helper()
	topic := w.topic(1)
	w.produce(topic, 0, values...)
	return topic
}

func (w *world) subscription(topics ...string) kafka.Subscription {
	return kafka.Subscription{Group: w.group, Topics: topics, CommitInterval: 50 * time.Millisecond}
}

func (w *world) receive(topics ...string) stream.Stream[*kafka.Record] {
	return kafka.Receive(w.config, w.subscription(topics...))
}

func (w *world) bounded(topics ...string) stream.Stream[*kafka.Record] {
	subscription := w.subscription(topics...)
	subscription.Bounded = true
	return kafka.Receive(w.config, subscription)
}

// rest returns the values that the group has yet to finish, and finishes them.
func (w *world) rest(topics ...string) []string {
	w.Helper()
	var seen log
	require.NoError(w, finish(w, w.bounded(topics...).Consume(seen.add)))
	return seen.values()
}

func (w *world) sender() *kafka.Sender {
	w.Helper()
	sender, err := kafka.NewSender(w.config)
	require.NoError(w, err)
	w.Cleanup(sender.Close)
	return sender
}

func (w *world) client(options ...kgo.Opt) *kgo.Client {
	w.Helper()
	client, err := w.cluster.Client(options...)
	require.NoError(w, err)
	w.Cleanup(client.Close)
	return client
}

func (w *world) records(topic string) []*kafka.Record {
	w.Helper()
	records, err := w.cluster.Records(topic)
	require.NoError(w, err)
	return records
}

func (w *world) values(topic string) []string { return valuesOf(w.records(topic)) }

// committed returns the group's offset for a partition, or 0 if it has none.
func (w *world) committed(topic string, partition int32) int64 {
	return w.commit(topic, partition).Offset
}

func (w *world) commit(topic string, partition int32) kafkatest.Commit {
	w.Helper()
	commits, err := w.cluster.Committed(w.group, topic)
	require.NoError(w, err)
	return commits[partition]
}

func (w *world) await(what string, happened func() bool) {
	w.Helper()
	for deadline := time.Now().Add(waitLimit); !happened(); <-time.After(20 * time.Millisecond) {
		require.True(w, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func (w *world) awaitCommit(topic string, partition int32, offset int64) {
	w.Helper()
	w.await(fmt.Sprint("the commit is ", offset), func() bool { return w.committed(topic, partition) == offset })
}

func (w *world) awaitCount(seen *log, n int) {
	w.Helper()
	w.await(fmt.Sprint(n, " records are seen"), func() bool { return seen.count() >= n })
}

// finish runs a stream that should end by itself.
func finish[T any](w *world, s stream.Stream[T], opts ...stream.RunOption) error {
	ctx, cancel := context.WithTimeout(w.Context(), waitLimit)
	defer cancel()
	return s.Run(ctx, append([]stream.RunOption{quiet}, opts...)...)
}

// running is a stream that runs in the background until it is stopped or the test ends.
type running struct {
	cancel context.CancelFunc
	ended  chan struct{}
	err    error
}

func start[T any](w *world, s stream.Stream[T], opts ...stream.RunOption) *running {
	ctx, cancel := context.WithCancel(w.Context())
	r := &running{cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.err = s.Run(ctx, append([]stream.RunOption{quiet}, opts...)...)
	}()
	w.Cleanup(func() { <-r.ended })
	return r
}

func (r *running) stop() error {
	r.cancel()
	<-r.ended
	return r.err
}

func (r *running) hasEnded() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}

// log collects the records that a step sees.
type log struct {
	mu   sync.Mutex
	seen []*kafka.Record
}

func (l *log) add(_ context.Context, r *kafka.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen = append(l.seen, r)
	return nil
}

func (l *log) records() []*kafka.Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.seen)
}

func (l *log) count() int       { return len(l.records()) }
func (l *log) values() []string { return valuesOf(l.records()) }

func valuesOf(records []*kafka.Record) []string {
	values := make([]string, len(records))
	for i, r := range records {
		values[i] = string(r.Value)
	}
	return values
}

func numbers(from, to int) (values []string) {
	for i := from; i < to; i++ {
		values = append(values, strconv.Itoa(i))
	}
	return values
}

// failing returns a step that fails for the given values.
func failing(values ...string) func(context.Context, *kafka.Record) error {
	return func(_ context.Context, r *kafka.Record) error {
		if slices.Contains(values, string(r.Value)) {
			return errBad
		}
		return nil
	}
}

func forwardTo(topic string) func(*kafka.Record) (*kafka.Record, error) {
	return func(r *kafka.Record) (*kafka.Record, error) {
		r.Topic = topic
		return r, nil
	}
}

func header(r *kafka.Record, key string) string {
	for _, h := range slices.Backward(r.Headers) {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}

// watcher gives a test the status of a run.
type watcher struct {
	get atomic.Pointer[func() observe.Status]
}

func (o *watcher) Watch(status func() observe.Status) func() {
	o.get.Store(&status)
	return nil
}

func (o *watcher) Begin(ctx context.Context, _ observe.Operation) (context.Context, func(alo.Outcome, error)) {
	return ctx, nil
}

func (o *watcher) status() observe.Status {
	if get := o.get.Load(); get != nil {
		return (*get)()
	}
	return observe.Status{}
}

func (w *world) awaitLanes(o *watcher, n int) {
	w.Helper()
	w.await(fmt.Sprint("there are ", n, " lanes"), func() bool { return len(o.status().Lanes) == n })
}

type dialer = func(context.Context, string, string) (net.Conn, error)

// link is the network between some clients and a virtual cluster.
type link struct {
	dial dialer

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

// linked returns a world whose streams and senders connect through a link that can be cut.
func (w *world) linked() (*world, *link) {
	l := &link{dial: w.client().OptValue(kgo.Dialer).(dialer)}
	return w.with(kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := l.dial(ctx, network, address)
		l.mu.Lock()
		defer l.mu.Unlock()
		if err == nil && l.down {
			_ = conn.Close()
			return nil, &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
		}
		if err == nil {
			l.conns = append(l.conns, conn)
		}
		return conn, err
	})), l
}

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.down, l.conns = true, nil
}

func (l *link) heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
}

// hanging returns a step that blocks on the given values until its context ends.
func hanging(values ...string) func(context.Context, *kafka.Record) error {
	return func(ctx context.Context, r *kafka.Record) error {
		if slices.Contains(values, string(r.Value)) {
			<-ctx.Done()
		}
		return ctx.Err()
	}
}

func keyOf(r *kafka.Record) string { return string(r.Key) }

// keyed creates a topic of one partition whose values have their first letters as keys.
func (w *world) keyed(values ...string) string {
	topic := w.topic(1)
	records := make([]*kafka.Record, len(values))
	for i, value := range values {
		records[i] = &kafka.Record{Topic: topic, Key: []byte(value[:1]), Value: []byte(value)}
	}
	require.NoError(w, w.cluster.Produce(records...))
	return topic
}

// noise returns bytes that do not compress.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}
