package kafkaprops

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzReadLogin(f *testing.F) {
	f.Add(`a.PlainLoginModule required username="me" password='p\101\n'; // note`)
	f.Add(`ScramLoginModule optional /* c */ username=me tokenauth=false`)
	f.Add(`" password="\`)
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	f.Fuzz(func(t *testing.T, text string) {
		const head = "PlainLoginModule required "
		_, _, _ = readLogin(text)
		if _, _, err := readLogin(head + `password="hunter2` + text); err != nil {
			require.NotContains(t, err.Error(), "hunter2")
		}
		if !utf8.ValidString(text) {
			return
		}
		username, password, err := readLogin(head + `username="` + quote(text) + `" password="` + quote(text) + `";`)
		require.NoError(t, err)
		require.Equal(t, [2]string{text, text}, [2]string{username, password})
	})
}
