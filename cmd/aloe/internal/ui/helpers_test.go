package ui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/PuerkitoBio/goquery"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/cmd/aloe/internal/control"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamhttp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// site is a server on a dead-letter topic, whose letters came from one source topic.
type site struct {
	*Server
	t             testing.TB
	cluster       *kafkatest.Cluster
	topic, source string
	// address is that of the first page.
	address string
	made    int
}

// newSite returns a site that has yet to be started.
func newSite(t testing.TB) *site {
	return siteOn(t, testenv.Kafka(t), testenv.Name(t, "dead"), testenv.Name(t, "orders"))
}

func siteOn(t testing.TB, cluster *kafkatest.Cluster, topic, source string) *site {
	s := &site{t: t, cluster: cluster, topic: topic, source: source}
	require.NoError(t, cluster.CreateTopic(topic, 2, nil))
	require.NoError(t, cluster.CreateTopic(source, 1, nil))
	queue, err := dlq.Open(t.Context(), kafka.Config{Brokers: cluster.Brokers()}, topic)
	require.NoError(t, err)
	t.Cleanup(queue.Close)
	s.Server = New(Config{Name: topic, Queue: queue})
	return s
}

// start serves the site, after any changes to its configuration.
func (s *site) start(changes ...func(*Config)) *site {
	config := s.Config
	for _, change := range changes {
		change(&config)
	}
	s.Server = New(config)
	s.patience = time.Hour // so that a slow machine does not change a page's status
	server := httptest.NewServer(s.Server)
	s.t.Cleanup(func() { s.Close(io.Discard) })
	s.t.Cleanup(server.Close)
	s.address = server.URL + s.Path()
	return s
}

func readOnly(c *Config) { c.ReadOnly = true }

// dead returns a letter with the headers of the pairs of names and values. Each is younger than the last.
func (s *site) dead(key, value, message string, pairs ...string) *kgo.Record {
	s.made++
	r := &kgo.Record{Topic: s.topic, Key: []byte(key), Value: []byte(value), Timestamp: time.Now().Add(time.Duration(s.made)*time.Second - time.Hour)}
	pairs = append(pairs, "x-failed-attempts", "4", "x-source-topic", s.source, "x-source-partition", "0", "x-source-offset", fmt.Sprint(s.made),
		"x-source-consumer-group-id", "pricing", "x-error-message", message)
	for i := 0; i < len(pairs); i += 2 {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	return r
}

// put adds letters to partition 0.
func (s *site) put(records ...*kgo.Record) { require.NoError(s.t, s.cluster.ProduceTo(0, records...)) }

// putNumbered adds n letters whose keys and values count from 0.
func (s *site) putNumbered(n int, message string) {
	var records []*kgo.Record
	for i := range n {
		records = append(records, s.dead(fmt.Sprint("key-", i), fmt.Sprint(i), message))
	}
	s.put(records...)
}

func (s *site) records(topic string) []*kgo.Record {
	records, err := s.cluster.Records(topic)
	require.NoError(s.t, err)
	return records
}

// replayed returns the values that have reached the source topic.
func (s *site) replayed() (values []string) {
	for _, r := range s.records(s.source) {
		values = append(values, string(r.Value))
	}
	return values
}

func (s *site) states() dlq.StateCounts {
	summary, err := s.Queue.Summarize(s.t.Context(), dlq.Filter{})
	require.NoError(s.t, err)
	return summary.States
}

// document is a page that the site has sent.
type document struct {
	*goquery.Document
	site   *site
	status int
	header http.Header
	body   string
	// address is where any redirects have led.
	address string
}

func (s *site) request(method, address string, form url.Values, headers ...string) document {
	s.t.Helper()
	if !strings.HasPrefix(address, "http:") {
		address = s.address + strings.TrimPrefix(address, "./")
	}
	r, err := http.NewRequestWithContext(s.t.Context(), method, address, strings.NewReader(form.Encode()))
	require.NoError(s.t, err)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		if r.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(r)
	require.NoError(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	parsed, err := goquery.NewDocumentFromReader(strings.NewReader(string(body)))
	require.NoError(s.t, err)
	return document{parsed, s, response.StatusCode, response.Header, string(body), response.Request.URL.String()}
}

// get returns a page, which must be in order.
func (s *site) get(address string) document {
	s.t.Helper()
	d := s.request(http.MethodGet, address, nil)
	require.Equal(s.t, http.StatusOK, d.status, d.text("main"))
	return d
}

// texts returns the text of each element, with single spaces.
func (d document) texts(selector string) []string {
	return d.Find(selector).Map(func(_ int, e *goquery.Selection) string { return strings.Join(strings.Fields(e.Text()), " ") })
}

func (d document) text(selector string) string { return strings.Join(d.texts(selector), " ") }

// follow goes to the first link that a selector finds.
func (d document) follow(selector string) document {
	d.site.t.Helper()
	href, ok := d.Find(selector).Attr("href")
	require.True(d.site.t, ok, "no link is %s in: %s", selector, d.text("main"))
	return d.site.get(href)
}

// submit sends a form as a browser does, with the pairs of names and values typed into it.
func (d document) submit(selector string, pairs ...string) document {
	d.site.t.Helper()
	form, values := d.Find(selector).First(), url.Values{}
	require.Equal(d.site.t, 1, form.Length(), "no form is %s in: %s", selector, d.text("main"))
	form.Find("input[name]:not([type=checkbox])").Each(func(_ int, e *goquery.Selection) { values.Add(e.AttrOr("name", ""), e.AttrOr("value", "")) })
	form.Find("input[name][checked]").Each(func(_ int, e *goquery.Selection) { values.Add(e.AttrOr("name", ""), e.AttrOr("value", "on")) })
	form.Find("textarea").Each(func(_ int, e *goquery.Selection) { values.Add(e.AttrOr("name", ""), e.Text()) })
	form.Find("select").Each(func(_ int, e *goquery.Selection) { values.Add(e.AttrOr("name", ""), e.Find("[selected]").Text()) })
	for i := 0; i < len(pairs); i += 2 {
		values.Del(pairs[i])
	}
	for i := 0; i < len(pairs); i += 2 {
		values.Add(pairs[i], pairs[i+1])
	}
	for _, texts := range values {
		for i := range texts {
			texts[i] = strings.ReplaceAll(texts[i], "\n", "\r\n")
		}
	}
	if form.AttrOr("method", "") == "post" {
		return d.site.request(http.MethodPost, form.AttrOr("action", ""), values)
	}
	return d.site.request(http.MethodGet, link(form.AttrOr("action", ""), values), nil)
}

// carryOut starts the plan on a page, and returns its job's page once it has ended.
func (d document) carryOut(note string) document {
	d.site.t.Helper()
	require.Equal(d.site.t, http.StatusOK, d.submit("form.start", "note", note).status)
	d.site.jobs.running.Wait()
	return d.site.get("jobs").follow("[data-row] a")
}

// service is a process whose stream "pricing" keeps retrying the value "stuck".
type service struct {
	client *control.Client
	seen   chan string
}

// next returns the next value that the stream has processed.
func (s service) next() string {
	select {
	case value := <-s.seen:
		return value
	case <-time.After(time.Minute):
		return "nothing"
	}
}

// startService runs a stream on the site's source topic, with dead letters to its queue.
func (s *site) startService() service {
	t, seen := s.t, make(chan string, 100)
	cluster := kafka.Config{Brokers: s.cluster.Brokers()}
	sender, err := kafka.NewSender(cluster)
	require.NoError(t, err)
	t.Cleanup(sender.Close)
	supervisor, err := stream.NewSupervisor(stream.Define("pricing", 0, func(context.Context, int, *stream.Setup) (stream.Pipeline, error) {
		return kafka.Receive(cluster, kafka.Subscription{Group: testenv.Name(t, "g"), Topics: []string{s.source}}).
			Consume(func(_ context.Context, r *kafka.Record) error {
				if string(r.Value) == "stuck" {
					return errors.New("the <b>price</b> service is down")
				}
				seen <- string(r.Value)
				return nil
			}, stream.Named("price")).OnError(delegate.Retry(3).WithInterval(time.Hour), delegate.MoveTo(sender.Endpoint(s.topic))), nil
	}))
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		assert.NoError(t, supervisor.Run(t.Context(), stream.WithLogger(slog.New(slog.DiscardHandler))))
	})
	t.Cleanup(running.Wait)
	commands, err := streamhttp.Control(supervisor, streamhttp.BearerToken("sesame"))
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("/healthz", streamhttp.Health(supervisor, streamhttp.Limits{}))
	mux.Handle("/streams", streamhttp.Streams(supervisor))
	mux.Handle("/streams/", commands)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return service{newClient(t, server.URL, "sesame"), seen}
}

func newClient(t testing.TB, address, token string) *control.Client {
	client, err := control.New(address)
	require.NoError(t, err)
	client.Token = token
	return client
}

func watching(clients ...*control.Client) func(*Config) {
	return func(c *Config) { c.Services = clients }
}

// produce writes values to the source topic.
func (s *site) produce(values ...string) {
	for _, value := range values {
		require.NoError(s.t, s.cluster.Produce(&kgo.Record{Topic: s.source, Value: []byte(value)}))
	}
}

// await loads a page until it has an element.
func (s *site) await(address, selector string) document {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		d := s.get(address)
		if d.Find(selector).Length() > 0 {
			return d
		}
		require.True(s.t, time.Now().Before(deadline), "%s never had %s: %s", address, selector, d.text("main"))
	}
}
