//go:build integration

package testenv_test

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
)

// publish sends a retained message with mosquitto_pub.
func publish(t *testing.T, addr string, flags ...string) error {
	t.Helper()
	host, port, _ := strings.Cut(addr, ":")
	flags = append(flags, "-h", host, "-p", port, "-t", "greeting", "-m", "hello", "-q", "1", "-r")
	output, err := exec.CommandContext(t.Context(), "mosquitto_pub", flags...).CombinedOutput()
	t.Logf("mosquitto_pub: %v %s", err, output)
	return err
}

func TestMosquittoRestartsWithItsData(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		broker := testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary, Lines: []string{"persistence true"}})
		require.NoError(t, publish(t, broker.Addr))
		require.NoError(t, broker.Stop())
		require.NoError(t, broker.Restart(t.Context()))
		broker.Kill()
		require.Error(t, publish(t, broker.Addr))
		require.NoError(t, broker.Restart(t.Context()))

		retained, err := exec.Command("mosquitto_sub", "-L", broker.URL()+"/greeting", "-C", "1", "-W", "30").Output()
		require.NoError(t, err)
		assert.Equal(t, "hello\n", string(retained))
	})
}

func TestMosquittoLinesOverrideDefaults(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		broker := testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary, Lines: []string{"allow_anonymous false"}})
		assert.Error(t, publish(t, broker.Addr))

		_, err := testenv.StartMosquitto(t.Context(), testenv.MosquittoConfig{Binary: binary, Lines: []string{"no_such_setting 1"}})
		assert.ErrorContains(t, err, "no_such_setting")
	})
}

func TestMosquittoMutualTLS(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		certs := testenv.NewCerts(t)
		broker := testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary, TLS: certs, RequireClientCert: true})
		assert.NoError(t, publish(t, broker.TLSAddr, "--cafile", certs.CAFile, "--cert", certs.ClientCertFile, "--key", certs.ClientKeyFile))
		assert.Error(t, publish(t, broker.TLSAddr, "--cafile", certs.CAFile))
	})
}

func TestMosquittoWebSocket(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		broker := testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary, WebSocket: true})
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+broker.WebSocketAddr, nil)
		require.NoError(t, err)
		request.Header = http.Header{
			"Connection":             {"Upgrade"},
			"Upgrade":                {"websocket"},
			"Sec-Websocket-Key":      {"AAAAAAAAAAAAAAAAAAAAAA=="},
			"Sec-Websocket-Protocol": {"mqtt"},
			"Sec-Websocket-Version":  {"13"},
		}
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		assert.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)
	})
}

func TestMosquittoUsersChangeWhileItRuns(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		user := testenv.MosquittoUser{Name: "alice", Password: "old", Write: []string{"greeting"}}
		broker := testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary, Users: []testenv.MosquittoUser{user}})
		assert.Error(t, publish(t, broker.Addr))
		assert.NoError(t, publish(t, broker.Addr, "-u", "alice", "-P", "old"))

		user.Password = "new"
		require.NoError(t, broker.SetUsers(t.Context(), user))
		assert.Error(t, publish(t, broker.Addr, "-u", "alice", "-P", "old"))
		assert.NoError(t, publish(t, broker.Addr, "-u", "alice", "-P", "new"))
	})
}
