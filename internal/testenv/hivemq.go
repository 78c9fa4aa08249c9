package testenv

import (
	"fmt"
	"strings"
	"testing"
)

const hiveMQConfig = `<?xml version="1.0"?>
<hivemq>
  <listeners>
    <tcp-listener><bind-address>%s</bind-address><port>%s</port></tcp-listener>
  </listeners>
  <mqtt>
    <queued-messages><max-queue-size>1000000</max-queue-size></queued-messages>
  </mqtt>
  <anonymous-usage-statistics><enabled>false</enabled></anonymous-usage-statistics>
</hivemq>
`

// NewHiveMQ starts HiveMQ Community Edition, with room for a million messages in each session and
// with its usage statistics off. It needs a JDK, and Maven the first time.
func NewHiveMQ(t testing.TB) *MQTTBroker {
	t.Helper()
	b := newMQTTBroker(t)
	host, port, _ := strings.Cut(b.Addr, ":")
	b.write("conf/config.xml", fmt.Sprintf(hiveMQConfig, host, port))
	b.startJava("HiveMQ", b.dir)
	return b
}
