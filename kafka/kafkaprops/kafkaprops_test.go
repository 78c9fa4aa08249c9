package kafkaprops_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkaprops"
	"github.com/aloestream/aloe/stream"
)

const (
	plainLogin = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n"
	plainJAAS  = plainLogin + "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required "
)

func write(t *testing.T, content string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	return filepath.ToSlash(name)
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}

func load(t *testing.T, lines ...string) kafka.Config {
	t.Helper()
	config, err := kafkaprops.Load(write(t, strings.Join(lines, "\n")))
	require.NoError(t, err)
	return config
}

func TestAFileAsEditorsSaveIt(t *testing.T) {
	text := read(t, "testdata/client.properties")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for _, saved := range []string{text, wide, "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), "# caf\xe9\n" + strings.ReplaceAll(text, "\n", " \t\n")} {
		config := load(t, saved)
		assert.Equal(t, []string{"kafka-1:9093", "kafka-2:9093"}, config.Brokers)
		assert.Equal(t, kafka.TLS{Enabled: true}, config.TLS)
		assert.Equal(t, kafka.SASL{Mechanism: "SCRAM-SHA-512", Username: "pricing", Password: "example"}, config.SASL)
	}
}

func TestPasswordsArriveAsTheirOwnClientReadsThem(t *testing.T) {
	for text, want := range map[string]string{
		plainJAAS + `username='me' password='a"b; c=${d}#é';`:            `a"b; c=${d}#é`,
		plainJAAS + `password = "a\\"b\\\\c\\101" username=me; // note`:  `a"b\cA`,
		plainJAAS + `username=me /* password="old" */ password=new-1`:    `new-1`,
		plainLogin + "sasl.username=me\nsasl.password=a\\users\\n#b=c\\": `a\users\n#b=c\`,
	} {
		assert.Equal(t, kafka.SASL{Mechanism: "PLAIN", Username: "me", Password: want}, load(t, text).SASL, text)
	}
}

func TestTheSchemeNamesTheProtocol(t *testing.T) {
	assert.True(t, load(t, "metadata.broker.list=ssl://a:1").TLS.Enabled)
	assert.Zero(t, load(t, "security.protocol=PLAINTEXT", "ssl.truststore.location=absent.jks").TLS)
}

func TestTheSettingsOfASchemaRegistryArePassedOver(t *testing.T) {
	assert.Equal(t, kafka.Config{Brokers: []string{"a:1"}}, load(t, "bootstrap.servers=a:1", "schema.registry.url=https://registry.invalid",
		"basic.auth.credentials.source=USER_INFO", "basic.auth.user.info=me:secret", "bearer.auth.token=secret"))
}

func TestClientSettingsBecomeOptions(t *testing.T) {
	config := load(t, "client.id=me", "client.rack=r1", "linger.ms=0", "session.timeout.ms=20000", "compression.type=ZSTD",
		"delivery.timeout.ms=9000", "isolation.level=read_uncommitted", "batch.size=1", "enable.auto.commit=false", "interceptor.classes=")
	assert.Equal(t, 9*time.Second, config.SendTimeout)
	client, err := kgo.NewClient(append(config.Options, kgo.SeedBrokers("never.invalid:1"))...)
	require.NoError(t, err)
	defer client.Close()
	for option, want := range map[string]any{
		"ClientID": "me", "Rack": "r1", "ProducerLinger": time.Duration(0), "SessionTimeout": 20 * time.Second,
		"ProducerBatchCompression": []kgo.CompressionCodec{kgo.ZstdCompression()},
	} {
		assert.Equal(t, want, client.OptValue(option), option)
	}
	assert.Len(t, config.Options, 6)
}

func TestRefusalsNameTheSettingAndNoSecret(t *testing.T) {
	const ssl = "security.protocol=SSL\n"
	for text, want := range map[string]string{
		"# nothing":                   "has no settings",
		"bootstrap.servers=a:1 # old": "a comment after it",
		`client.id="me"`:              "client.id: has quotes",
		"acks=1":                      "acks: can only be -1 or all",
		"group.id=g":                  "group.id: cannot be honoured; set Subscription.Group",
		"auto.offset.reset=latest":    "Subscription.Start",
		"transactional.id=t":          "transactional.id: cannot",
		"securty.protocol=SSL":        "securty.protocol: cannot",
		"value.serializer=a.Avro":     "value.serializer: cannot",
		"linger.ms=5s":                "linger.ms: is not a whole number",
		"message.timeout.ms=0":        "must be more than 0",
		"config.providers=file":       "config.providers: cannot",
		"security.protocol=TLS":       "security.protocol: is not PLAINTEXT",
		"sasl.password=hunter2":       "security.protocol: is not set",
		"security.protocol=SASL_SSL":  "sasl.mechanism: must be",
		"acks=all\na.b=hunter2\\uxyz": "line 2",

		ssl + "bootstrap.servers=PLAINTEXT://a:1":                     "bootstrap.servers: has the scheme PLAINTEXT://",
		ssl + "ssl.cipher.suites=X":                                   "ssl.cipher.suites: cannot",
		ssl + "ssl.enabled.protocols=TLSv1.1":                         "ssl.enabled.protocols: has neither",
		ssl + "ssl.key.location=-----BEGIN PRIVATE KEY----- hunter2":  "not its PEM text",
		ssl + "ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nhunter2": "line 3",
		plainLogin + "sasl.mechanisms=SCRAM-SHA-256":                  "contradicts sasl.mechanism",
		plainLogin + "sasl.password=hunter2\xe9":                      "sasl.password: has a character",
		plainLogin + "sasl.oauthbearer.client.secret=hunter2":         "sasl.oauthbearer.client.secret: cannot",
		plainLogin + "sasl.jaas.config=a.Krb5LoginModule required;":   "Krb5LoginModule cannot be honoured",
		plainJAAS + "\n  password=\"hunter2\";":                       "line 4",
		plainJAAS + `password="hunter2;`:                              "sasl.jaas.config: is not one entry",
		plainJAAS + `password="a" hunter2="b";`:                       "has an option other than",
		plainJAAS + `password="hunter2" tokenauth="true";`:            "tokenauth cannot",
	} {
		_, err := kafkaprops.Load(write(t, text))
		require.ErrorIs(t, err, stream.ErrConfig, text)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestLoadConnectionRefusesOnlyWhatBearsOnSecurity(t *testing.T) {
	const shared = "security.protocol=SSL\ngroup.id=g\nacks=0\nclient.id=theirs\nschema.registry.url=x\nbatchSize=5\ntopic=orders\n"
	config, err := kafkaprops.LoadConnection(write(t, shared))
	require.NoError(t, err)
	assert.Equal(t, kafka.Config{TLS: kafka.TLS{Enabled: true}}, config)
	_, err = kafkaprops.LoadConnection(write(t, shared+"ssl.crl.location=x"))
	assert.ErrorContains(t, err, "ssl.crl.location")
	for _, mistyped := range []string{"SECURITY.PROTOCOL=SSL", "\u00a0security.protocol=SSL", "spring.kafka.security.protocol=SSL", "KAFKA_SECURITY_PROTOCOL=SSL"} {
		_, err = kafkaprops.LoadConnection(write(t, "bootstrap.servers=a:1\n"+mistyped))
		assert.Error(t, err, "%s must not give plain text", mistyped)
	}
}
