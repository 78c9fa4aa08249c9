package testenv

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// RabbitMQEnv names the variable that holds the path of rabbitmq-server. The default is the one on
// PATH. Erlang's programs are looked for beside it, and then on PATH.
const RabbitMQEnv = "ALOE_RABBITMQ"

// RabbitMQConfig describes a broker. The zero value has one AMQP listener, and the user guest.
type RabbitMQConfig struct {
	// Lines are further lines of rabbitmq.conf.
	Lines []string
	// Advanced is the settings of the application rabbit that have no such line, as Erlang terms.
	Advanced string
	// Plugins is the plugins to enable, with commas between them.
	Plugins string
	// Definitions is a JSON file's worth of users and virtual hosts, which take the place of the default ones.
	Definitions string
	// TLS adds a TLS listener with these certificates.
	TLS *Certs
}

// RabbitMQ is a running broker, with an Erlang port mapper of its own.
type RabbitMQ struct {
	// Addr and TLSAddr are the AMQP listeners as host:port. TLSAddr listens only if it was asked for.
	Addr, TLSAddr string

	dir, binary  string
	env          []string // the command that sets the environment of RabbitMQ's programs
	mapper, node server
}

// NewRabbitMQ starts RabbitMQ with its MQTT plugin, for a test.
func NewRabbitMQ(t testing.TB) *MQTTBroker {
	t.Helper()
	b := newMQTTBroker(t)
	NewAMQPBroker(t, RabbitMQConfig{Plugins: "rabbitmq_mqtt", Lines: []string{"mqtt.listeners.tcp.1 = " + b.Addr}})
	return b
}

// NewAMQPBroker is [StartRabbitMQ] for a test. It closes the broker when the test ends, and shows the
// end of its log if the test failed.
func NewAMQPBroker(t testing.TB, config RabbitMQConfig) *RabbitMQ {
	t.Helper()
	r, err := StartRabbitMQ(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("RabbitMQ's log ends:\n%s", tail(r.Log()))
		}
		r.Close()
	})
	return r
}

// StartRabbitMQ starts a broker and returns once it listens. The context bounds the start only; the
// caller must close the broker.
func StartRabbitMQ(ctx context.Context, config RabbitMQConfig) (_ *RabbitMQ, err error) {
	r := new(RabbitMQ)
	if r.binary, err = exec.LookPath(cmp.Or(os.Getenv(RabbitMQEnv), "rabbitmq-server")); err != nil {
		return nil, fmt.Errorf("install RabbitMQ 4 or set %s: %w", RabbitMQEnv, err)
	}
	if r.dir, err = os.MkdirTemp("", "aloe-rabbitmq-"); err != nil {
		return nil, err
	}
	if err := r.start(ctx, config); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *RabbitMQ) start(ctx context.Context, config RabbitMQConfig) error {
	var ports [4]string // the mapper's, the node's and the two listeners'
	for i := range ports {
		addr, err := FreeAddr()
		if err != nil {
			return err
		}
		ports[i] = strings.TrimPrefix(addr, loopback+":")
	}
	r.Addr, r.TLSAddr = loopback+":"+ports[2], loopback+":"+ports[3]
	file := func(name string) string { return filepath.Join(r.dir, name) }
	lines := append([]string{"listeners.tcp.1 = " + r.Addr, "distribution.listener.interface = " + loopback}, config.Lines...)
	if certs := config.TLS; certs != nil {
		lines = append(lines, "listeners.ssl.1 = "+r.TLSAddr, "ssl_options.cacertfile = "+certs.CAFile,
			"ssl_options.certfile = "+certs.ServerCertFile, "ssl_options.keyfile = "+certs.ServerKeyFile)
	}
	if config.Definitions != "" {
		lines = append(lines, "load_definitions = "+file("definitions.json"))
	}
	for name, content := range map[string]string{
		"rabbitmq.conf": strings.Join(lines, "\n") + "\n", "advanced.config": "[{rabbit, [" + config.Advanced + "]}].\n",
		"enabled_plugins": "[" + config.Plugins + "].\n", "definitions.json": config.Definitions, "rabbitmq-env.conf": "",
	} {
		if err := os.WriteFile(file(name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	r.env = []string{"env",
		"PATH=" + filepath.Dir(r.binary) + string(filepath.ListSeparator) + os.Getenv("PATH"),
		"HOME=" + r.dir, // for Erlang's cookie
		"ERL_CRASH_DUMP_SECONDS=0",
		"ERL_EPMD_ADDRESS=" + loopback,
		"ERL_EPMD_PORT=" + ports[0],
		// These also reach the short-lived nodes that RabbitMQ starts while it boots.
		"ERL_FLAGS=-noinput -start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 2 +sbwt none +sbwtdcpu none +sbwtdio none",
		// The syslog client opens a UDP socket during the boot, although it is not used.
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-syslog protocol {rfc3164,udp,[{ip,{127,0,0,1}}]}",
		// With this the script becomes the server, so killing its process leaves no child behind.
		"RABBITMQ_ALLOW_INPUT=true",
		"RABBITMQ_NODENAME=aloe@localhost",
		"RABBITMQ_DIST_PORT=" + ports[1],
		"RABBITMQ_MNESIA_BASE=" + file("data"),
		"RABBITMQ_LOG_BASE=" + r.dir,
		"RABBITMQ_LOGS=-",
		"RABBITMQ_CONF_ENV_FILE=" + file("rabbitmq-env.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + file("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + file("enabled_plugins"),
		"RABBITMQ_CONFIG_FILE=" + file("rabbitmq.conf"),
	}
	run := func(s *server, name, readyText string, command ...string) error {
		s.name, s.logFile, s.command = name, file(name+".log"), slices.Concat(r.env, command)
		s.ready = func(output string) bool { return strings.Contains(output, readyText) }
		return s.restart(ctx)
	}
	if err := run(&r.mapper, "epmd", "epmd running", "epmd", "-d", "-address", loopback, "-port", ports[0]); err != nil {
		return err
	}
	return run(&r.node, "RabbitMQ", "Server startup complete", r.binary)
}

// URL returns the address of the plain listener, as amqp://host:port.
func (r *RabbitMQ) URL() string { return "amqp://" + r.Addr }

// Control runs rabbitmqctl on the broker, which takes a second or two.
func (r *RabbitMQ) Control(ctx context.Context, args ...string) error {
	addr, err := FreeAddr()
	if err != nil {
		return err
	}
	port := strings.TrimPrefix(addr, loopback+":")
	command := slices.Concat(r.env, []string{"RABBITMQ_CTL_DIST_PORT_MIN=" + port, "RABBITMQ_CTL_DIST_PORT_MAX=" + port, "rabbitmqctl"}, args)
	if output, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("rabbitmqctl %q: %w: %s", args, err, tail(string(output)))
	}
	return nil
}

// Log returns the broker's output.
func (r *RabbitMQ) Log() string { return r.node.log() }

// Close kills the broker, and removes its files.
func (r *RabbitMQ) Close() {
	r.node.kill()
	r.mapper.kill()
	_ = os.RemoveAll(r.dir)
}
