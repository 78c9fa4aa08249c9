package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// RabbitMQEnv names the variable that holds the path of rabbitmq-server. The default is the one on
// PATH. Erlang's programs are looked for beside it, and then on PATH.
const RabbitMQEnv = "ALOE_RABBITMQ"

// NewRabbitMQ starts RabbitMQ with its MQTT plugin, and with an Erlang port mapper of its own.
func NewRabbitMQ(t testing.TB) *MQTTBroker {
	t.Helper()
	binary, err := exec.LookPath(cmp.Or(os.Getenv(RabbitMQEnv), "rabbitmq-server"))
	require.NoError(t, err, "install RabbitMQ 4 or set %s", RabbitMQEnv)
	b := newMQTTBroker(t)
	path := "PATH=" + filepath.Dir(binary) + string(filepath.ListSeparator) + os.Getenv("PATH")
	mapperPort := b.freePort()
	b.start("epmd", "epmd running", "env", path, "epmd", "-d", "-address", loopback, "-port", mapperPort)
	b.start("RabbitMQ", "Server startup complete", "env", path,
		"HOME="+b.dir, // for Erlang's cookie
		"ERL_CRASH_DUMP_SECONDS=0",
		"ERL_EPMD_ADDRESS="+loopback,
		"ERL_EPMD_PORT="+mapperPort,
		// These also reach the short-lived nodes that RabbitMQ starts while it boots.
		"ERL_FLAGS=-noinput -start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 2 +sbwt none +sbwtdcpu none +sbwtdio none",
		// The syslog client opens a UDP socket during the boot, although it is not used.
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-syslog protocol {rfc3164,udp,[{ip,{127,0,0,1}}]}",
		// With this the script becomes the server, so killing its process leaves no child behind.
		"RABBITMQ_ALLOW_INPUT=true",
		"RABBITMQ_NODENAME=aloe@localhost",
		"RABBITMQ_DIST_PORT="+b.freePort(),
		"RABBITMQ_MNESIA_BASE="+filepath.Join(b.dir, "data"),
		"RABBITMQ_LOG_BASE="+b.dir,
		"RABBITMQ_LOGS=-",
		"RABBITMQ_CONF_ENV_FILE="+b.write("rabbitmq-env.conf", ""),
		"RABBITMQ_ADVANCED_CONFIG_FILE="+b.write("advanced.config", "[].\n"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+b.write("enabled_plugins", "[rabbitmq_mqtt].\n"),
		"RABBITMQ_CONFIG_FILE="+b.write("rabbitmq.conf", "listeners.tcp = none\n"+
			"distribution.listener.interface = "+loopback+"\n"+
			"mqtt.listeners.tcp.1 = "+b.Addr+"\n"),
		binary)
	return b
}
