package broker_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/stream/broker"
)

func fileOf(t *testing.T, content string) string {
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func TestOtherFormatsSayHowToConvert(t *testing.T) {
	for content, want := range map[string]string{
		"\xfe\xed\xfe\xed\x00": "keytool -importkeystore",
		"\x30\x82\x04\x00":     "openssl pkcs12",
		"\xff\xfe-\x00":        "save it as UTF-8",
		"-----BEGIN ENCRYPTED PRIVATE KEY-----\nAAAA\n-----END ENCRYPTED PRIVATE KEY-----\n": "openssl pkey",
	} {
		_, err := broker.TLS{KeyFile: fileOf(t, content)}.Load("")
		assert.ErrorContains(t, err, want)
	}
}

func TestAByteOrderMarkHidesNoAuthority(t *testing.T) {
	certs := testenv.NewCerts(t)
	text, err := os.ReadFile(certs.CAFile)
	require.NoError(t, err)
	config, err := broker.TLS{CAFile: fileOf(t, "\uFEFF"+string(text))}.Load("")
	require.NoError(t, err)
	assert.True(t, config.RootCAs.Equal(certs.ClientTLS().RootCAs))
}
