package schema_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamenv"
)

func TestAuthentication(t *testing.T) {
	s := newServer(t)
	r := s.written(paymentAvro, aPayment)
	s.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		user, password, _ := r.BasicAuth()
		if user+":"+password == "key:s/cret" || r.Header.Get("Authorization") == "Bearer good" && r.Header.Get("Pool") == "7" {
			return false
		}
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	source := func(token string, err error) schema.Config {
		return schema.Config{URL: s.URL(), Headers: map[string]string{"pool": "7"}, TokenSource: func(context.Context) (string, error) { return token, err }}
	}
	for _, config := range []schema.Config{
		{URL: s.URL(), Username: "key", Password: "s/cret"},
		{URL: strings.Replace(s.URL(), "//", "//key:s%2Fcret@", 1)},
		{URL: s.URL(), Token: "good\n", Headers: map[string]string{"Pool": "7"}},
		source("good", nil),
	} {
		assert.Equal(t, aPayment, decoded[Payment](t, connect(t, config), r))
	}
	for _, config := range []schema.Config{
		{URL: s.URL()}, {URL: strings.Replace(s.URL(), "//", "//key:cret@", 1)}, source("old", nil), source("", errors.New("no such client")),
	} {
		err := failure[Payment](t, connect(t, config), r)
		assert.Equal(t, fault.Config, fault.Of(err))
		assert.NotContains(t, err.Error(), "cret")
	}
	assert.Equal(t, fault.Unavailable, fault.Of(failure[Payment](t, connect(t, source("", delegate.Unavailable(io.EOF))), r)))
}

func TestATokenSourceThatHangsIsAnOutage(t *testing.T) {
	url := newServer(t).URL() + "/secret"
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		err := failure[Payment](t, connect(t, schema.Config{URL: url, TokenSource: func(ctx context.Context) (string, error) {
			<-ctx.Done()
			return "", errors.New("gave up")
		}}), framed(1))
		assert.Equal(t, fault.Unavailable, fault.Of(err))
		assert.Equal(t, 10*time.Second, time.Since(began))
		assert.NotContains(t, err.Error(), "secret")
	})
}

func TestTLS(t *testing.T) {
	s, certs := newServer(t), testenv.NewCerts(t)
	r := s.written(paymentAvro, aPayment)
	secured := httptest.NewUnstartedServer(s.Handler())
	secured.TLS, secured.Config.ErrorLog = certs.ServerTLS(), log.New(io.Discard, "", 0)
	secured.StartTLS()
	defer secured.Close()

	certFile, keyFile := certs.IssueClient(t, "payments")
	trusting := kafka.TLS{CAFile: certs.CAFile, CertFile: certFile, KeyFile: keyFile}
	assert.Equal(t, aPayment, decoded[Payment](t, connect(t, schema.Config{URL: secured.URL, TLS: trusting}), r))
	assert.Equal(t, fault.Config, fault.Of(failure[Payment](t, connect(t, schema.Config{URL: secured.URL}), r)))
}

func TestMistakesInTheConfigOrTheOptions(t *testing.T) {
	const url = "http://registry.invalid"
	for _, config := range []schema.Config{
		{}, {URL: "registry.invalid:8081"}, {URL: url + ","}, {URL: "http://key:se/cret@registry.invalid"}, {URL: url, Timeout: -1},
		{URL: "http://a:secret@one.invalid,http://b:secret@two.invalid"},
		{URL: url, Username: "key"}, {URL: url, Username: "key", Password: "secret", Token: "secret"},
		{URL: url, TLS: kafka.TLS{Enabled: true}}, {URL: "https://registry.invalid", TLS: kafka.TLS{CAFile: "missing.pem"}},
	} {
		_, err := schema.NewRegistry(config)
		require.ErrorIs(t, err, stream.ErrConfig, config)
		assert.NotContains(t, err.Error(), "cret")
	}
	for text, opts := range map[string][]schema.Option{
		"zero Option":      {{}},
		"declared twice":   {schema.AvroType[Payment](""), schema.AvroType[*Payment]("")},
		"is an interface":  {schema.AvroType[Event]("")},
		"cannot be parsed": {schema.AvroType[Payment]("{")},
		"several types":    {schema.AvroType[Payment]("[" + paymentAvro + "," + refundAvro + "]")},
		"schema lacks it":  {schema.AvroType[Payment](refundAvro)},
	} {
		_, err := schema.NewRegistry(schema.Config{URL: url}, opts...)
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, text)
	}
}

func TestSettingsFromTheEnvironmentAreNeverPrinted(t *testing.T) {
	for name, value := range map[string]string{
		"URL": "https://key:se,cret@a.invalid/secret,https://key:secret@b.invalid", "USERNAME": "secret", "PASSWORD": "secret", "TOKEN": "secret",
		"HEADERS": "pool:secret,cluster:1", "TIMEOUT": "3s", "TLS_CA_FILE": "ca.pem",
	} {
		t.Setenv("REGISTRY_"+name, value)
	}
	config, err := streamenv.Load[schema.Config]("REGISTRY_")
	require.NoError(t, err)
	assert.Equal(t, schema.Config{
		URL: "https://key:se,cret@a.invalid/secret,https://key:secret@b.invalid", Username: "secret", Password: "secret", Token: "secret",
		Headers: map[string]string{"pool": "secret", "cluster": "1"}, Timeout: 3 * time.Second, TLS: kafka.TLS{CAFile: "ca.pem"},
	}, config)

	var shown bytes.Buffer
	fmt.Fprintf(&shown, "%v %+v %#v", config, &config, config)
	slog.New(slog.NewJSONHandler(&shown, nil)).Info("started", "registry", config)
	require.NoError(t, json.NewEncoder(&shown).Encode(config))
	assert.NotContains(t, shown.String(), "cret")
	assert.Equal(t, 5, strings.Count(shown.String(), "https://a.invalid,https://b.invalid"))
}
