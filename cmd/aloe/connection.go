package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkaprops"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/sqs"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/streamenv"
)

// brokers says how to reach the brokers. Its tags name the variables, after "ALOE_".
type brokers struct {
	Kafka        kafka.Config    `envPrefix:""`
	MQTT         mqtt.Config     `envPrefix:"MQTT_"`
	RabbitMQ     rabbitmq.Config `envPrefix:"RABBITMQ_"`
	SQS          sqs.Config      `envPrefix:"SQS_"`
	Registry     schema.Config   `envPrefix:"REGISTRY_"`
	ConfigFile   string          `env:"KAFKA_CONFIG"`
	PasswordFile string          `env:"SASL_PASSWORD_FILE"`
}

// connection is the flags that override the environment. The variables are not the flags'
// defaults, since help would print them.
type connection struct {
	flags brokers
	tls   interface{ Changed(string) bool }
}

// inFlags rewords the fields that the library's errors name.
var inFlags = strings.NewReplacer(
	"TLS.CAFile", "--tls-ca-file", "TLS.CertFile", "--tls-cert-file", " KeyFile", " --tls-key-file",
	"SASL.Mechanism", "--sasl-mechanism", "no Mechanism", "no --sasl-mechanism", "Config.SASL", "--sasl-mechanism",
	"a Username and a Password", "--sasl-username, and ALOE_SASL_PASSWORD or --sasl-password-file",
	"a Token or a TokenSource", "ALOE_SASL_TOKEN", "Config.Brokers", "--brokers",
	"set SASL.TokenSource", "remove it, and set ALOE_SASL_TOKEN", "check Config.URL", "check --registry",
	"Replay.SQS", "--sqs-region", "Config.Region", "--sqs-region", "Config.Endpoint", "--sqs-endpoint",
	"Replay.RabbitMQ", "--rabbitmq-url", "put it in Config.Password", "put it in ALOE_RABBITMQ_PASSWORD",
	"Config.URL", "--mqtt-url", "Queue.Registry", "--registry", "Filter.SourceTime", "--source-time",
)

func (c *connection) addFlags(cmd *cobra.Command) {
	f, k := cmd.PersistentFlags(), &c.flags.Kafka
	f.StringSliceVarP(&k.Brokers, "brokers", "b", nil, "Kafka brokers, as `host:port`,... or SASL_SSL://host:port,...")
	f.StringVarP(&c.flags.ConfigFile, "kafka-config", "F", "", "Java client.properties or kcat `file` with the brokers, TLS and SASL")
	f.BoolVar(&k.TLS.Enabled, "tls", false, "use TLS; any other TLS flag implies it")
	f.StringVar(&k.TLS.CAFile, "tls-ca-file", "", "PEM `file` of the authorities to trust")
	f.StringVar(&k.TLS.CertFile, "tls-cert-file", "", "PEM `file` of the client's certificate")
	f.StringVar(&k.TLS.KeyFile, "tls-key-file", "", "PEM `file` of the client's key")
	f.StringVar(&k.TLS.ServerName, "tls-server-name", "", "`name` to expect in the brokers' certificates")
	f.StringVar(&k.SASL.Mechanism, "sasl-mechanism", "", "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
	f.StringVar(&k.SASL.Username, "sasl-username", "", "SASL user `name`")
	f.StringVar(&c.flags.PasswordFile, "sasl-password-file", "", "`file` that holds the SASL password")
	c.tls = f
	_ = cmd.RegisterFlagCompletionFunc("sasl-mechanism",
		cobra.FixedCompletions([]string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"}, cobra.ShellCompDirectiveNoFileComp))
}

func (c *connection) addMQTTFlags(cmd *cobra.Command) {
	f, broker := cmd.Flags(), &c.flags.MQTT
	f.StringVar(&broker.URL, "mqtt-url", "", "`URL` of the MQTT broker")
	f.StringVar(&broker.Username, "mqtt-username", "", "MQTT user `name`")
	f.StringVar(&broker.TLS.CAFile, "mqtt-tls-ca-file", "", "PEM `file` of the authorities to trust for MQTT")
}

func (c *connection) addRabbitMQFlags(cmd *cobra.Command) {
	f, broker := cmd.Flags(), &c.flags.RabbitMQ
	f.StringVar(&broker.URL, "rabbitmq-url", "", "`URL` of the RabbitMQ broker, with its virtual host")
	f.StringVar(&broker.Username, "rabbitmq-username", "", "RabbitMQ user `name`")
	f.StringVar(&broker.TLS.CAFile, "rabbitmq-tls-ca-file", "", "PEM `file` of the authorities to trust for RabbitMQ")
}

func (c *connection) addSQSFlags(cmd *cobra.Command) {
	f, broker := cmd.Flags(), &c.flags.SQS
	f.StringVar(&broker.Region, "sqs-region", "", "AWS `region` of the SQS queues")
	f.StringVar(&broker.Profile, "sqs-profile", "", "`name` of the AWS profile to use for SQS")
	f.StringVar(&broker.Endpoint, "sqs-endpoint", "", "`URL` of an emulator or a private endpoint of SQS")
}

func (c *connection) resolve() (brokers, error) {
	b, err := streamenv.Load[brokers]("ALOE_")
	if err != nil {
		return b, err
	}
	k, given := &b.Kafka, c.flags.Kafka
	if name := cmp.Or(c.flags.ConfigFile, b.ConfigFile); name != "" {
		if err := b.applyFile(name); err != nil {
			return b, err
		}
	}
	if base := k.TLS.Base; base != nil && given.TLS.CAFile != "" {
		// The file's relaxed check would pass over the authorities that the flag names.
		base.InsecureSkipVerify, base.VerifyConnection = false, nil
	}
	if len(given.Brokers) > 0 {
		k.Brokers = given.Brokers
	}
	if c.tls.Changed("tls") {
		k.TLS.Enabled = given.TLS.Enabled
	}
	for setting, flag := range map[*string]string{
		&k.TLS.CAFile: given.TLS.CAFile, &k.TLS.CertFile: given.TLS.CertFile, &k.TLS.KeyFile: given.TLS.KeyFile,
		&k.TLS.ServerName: given.TLS.ServerName, &k.SASL.Mechanism: given.SASL.Mechanism,
		&k.SASL.Username: given.SASL.Username, &b.PasswordFile: c.flags.PasswordFile, &b.MQTT.URL: c.flags.MQTT.URL,
		&b.MQTT.Username: c.flags.MQTT.Username, &b.MQTT.TLS.CAFile: c.flags.MQTT.TLS.CAFile,
		&b.SQS.Region: c.flags.SQS.Region, &b.SQS.Profile: c.flags.SQS.Profile, &b.SQS.Endpoint: c.flags.SQS.Endpoint,
		&b.RabbitMQ.URL: c.flags.RabbitMQ.URL, &b.RabbitMQ.Username: c.flags.RabbitMQ.Username, &b.RabbitMQ.TLS.CAFile: c.flags.RabbitMQ.TLS.CAFile,
		&b.Registry.URL: c.flags.Registry.URL, &b.Registry.Username: c.flags.Registry.Username, &b.Registry.TLS.CAFile: c.flags.Registry.TLS.CAFile,
	} {
		*setting = cmp.Or(flag, *setting)
	}
	if b.PasswordFile != "" {
		k.SASL.Password, err = readSecret("--sasl-password-file", "password", b.PasswordFile)
	}
	return b, err
}

// applyFile overrides b with what a properties file sets. A variable that was left in the shell
// then cannot lead a command to another cluster than the file's.
func (b *brokers) applyFile(name string) error {
	file, err := kafkaprops.LoadConnection(name)
	if err != nil {
		return err
	}
	k := &b.Kafka
	if len(file.Brokers) > 0 {
		k.Brokers = file.Brokers
	}
	k.TLS = cmp.Or(file.TLS, k.TLS)
	k.SASL.Mechanism = cmp.Or(file.SASL.Mechanism, k.SASL.Mechanism)
	k.SASL.Username = cmp.Or(file.SASL.Username, k.SASL.Username)
	if file.SASL.Password != "" {
		k.SASL.Password, b.PasswordFile = file.SASL.Password, ""
	}
	return nil
}

// readSecret returns the one line of the named file. Its errors mention the flag and the kind of secret.
func readSecret(flag, kind, name string) (string, error) {
	text, err := broker.ReadSettings(name)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	secret := strings.TrimSpace(string(text))
	if secret == "" || strings.ContainsAny(secret, "\r\n") {
		return "", fmt.Errorf("%s: %s must hold the %s alone, on one line", flag, name, kind)
	}
	return secret, nil
}
